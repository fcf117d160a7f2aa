"""Holds the op table against ONNX's schemas, through docs/ops.md, which CTest keeps current."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

PAGE = (Path(__file__).parents[3] / "docs" / "ops.md").read_text()
GROUPS = {
    name: set(dtypes.split(", "))
    for name, dtypes in re.findall(r"^\| `([a-z8-]+)` \| ([a-z0-9, ]+) \|$", PAGE, re.MULTILINE)
}
ROWS = {
    cells[0][0]: cells[1:]
    for line in PAGE.split("## Ops")[1].splitlines()[4:]
    if (cells := [cell.strip(" `").split() for cell in line.split("|")[1:-1]])
}
SCHEMAS = {schema.name: schema for schema in onnx.defs.get_all_schemas() if not schema.domain}
SHARED = sorted(ROWS.keys() & SCHEMAS.keys())
LOWERED = {"Constant", "Scan", "Scatter", "SequenceMap", "Upsample"}
NOT_NUMERIC = {"ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"}
# Their operands and attributes hold graphs, sequences or types.
CONTROL = {name for name in ROWS if re.search("^If$|^Loop$|^Optional|^Sequence|(To|From)Seq", name)}
# The table takes these as well, where ONNX has not added them to an op yet.
EXTRA_DTYPES = {"bf16", "f6e2m3", "f6e3m2", "i2", "u2"}


def our_dtypes(text: str) -> set[str]:
    return set().union(*(GROUPS.get(word, {word}) for word in text.split("/")))


def onnx_dtypes(types: list[str]) -> set[str]:
    names = {text[7:-1] for text in types if text.startswith("tensor(")}
    names = {{"float": "f32", "double": "f64"}.get(name, name) for name in names}
    short = {name.replace("float", "f").replace("uint", "u").replace("int", "i") for name in names}
    return short & GROUPS["any"]


def test_the_table_has_every_numeric_op():
    assert SCHEMAS.keys() - ROWS.keys() == LOWERED | NOT_NUMERIC
    assert ROWS.keys() - SCHEMAS.keys() == {"EmbeddingBag", "MatMulNBits"}


@pytest.mark.parametrize("op", [op for op in SHARED if op not in CONTROL])
def test_operands_and_type_variables_are_onnx_s(op):
    inputs, outputs, types, _, _ = ROWS[op]
    schema = SCHEMAS[op]
    assert (len(inputs), len(outputs)) == (len(schema.inputs), len(schema.outputs))
    pairs = list(zip(inputs + outputs, [*schema.inputs, *schema.outputs], strict=True))
    variables = dict(text.split("=") for text in types)
    order = [p.type_str for word, p in pairs if "!" not in word and len(onnx_dtypes(p.types)) > 1]
    letters = dict(zip(dict.fromkeys(order), "TUVW", strict=False))
    assert list(variables) == list(letters.values())
    for word, parameter in pairs:
        name, kind = word.split(":")
        assert ("?" in name) == (parameter.option.name == "Optional")
        assert ("..." in name) == (parameter.option.name == "Variadic")
        assert (kind if kind in variables else None) == letters.get(parameter.type_str)
        ours, theirs = our_dtypes(variables.get(kind, kind)), onnx_dtypes(parameter.types)
        assert theirs <= ours <= theirs | EXTRA_DTYPES


@pytest.mark.parametrize("op", [op for op in SHARED if op not in {"If", "Loop", "Optional"}])
def test_attributes_are_onnx_s(op):
    ours = [re.fullmatch(r"(\w+)(\??):([^=]+)=?(.*)", word).groups() for word in ROWS[op][3]]
    theirs = SCHEMAS[op].attributes
    assert {name for name, *_ in ours} == theirs.keys()
    for name, optional, kind, default in ours:
        attribute = theirs[name]
        plain_kind = "string" if "/" in kind else kind.replace("flag", "int")
        assert plain_kind == attribute.type.name.lower()
        assert attribute.required == (not optional and not default)
        assert bool(default) == bool(attribute.default_value.type)
        if default:
            expected = np.atleast_1d(onnx.helper.get_attribute_value(attribute.default_value))
            dtype = np.float32 if kind == "float" else expected.dtype.kind
            assert np.array_equal(np.array(default.split(",")).astype(dtype), expected)
