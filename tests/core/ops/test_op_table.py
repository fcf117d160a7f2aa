"""Holds the op table against ONNX's schemas, through docs/ops.md, which CTest keeps current."""

import itertools
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/ops.md").read_text()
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
ADDITIONS = ("product_mask?:", "nan_if_hidden?:", "zero_if_nan?:", "accuracy_level:")


def our_dtypes(text: str) -> set[str]:
    return set().union(*(GROUPS.get(word, {word}) for word in text.split("/")))


def onnx_dtypes(types: list[str]) -> set[str]:
    names = {text[7:-1] for text in types if text.startswith("tensor(")}
    names = {{"float": "f32", "double": "f64"}.get(name, name) for name in names}
    short = {name.replace("float", "f").replace("uint", "u").replace("int", "i") for name in names}
    return short & GROUPS["any"]


def test_the_table_has_every_numeric_op():
    assert SCHEMAS.keys() - ROWS.keys() == LOWERED | NOT_NUMERIC
    assert ROWS.keys() - SCHEMAS.keys() == {
        "EmbeddingBag",
        "GatherBlockQuantized",
        "GroupQueryAttention",
        "MatMulNBits",
        "RaggedAttention",
        "RowQuantizedMatMul",
    }


@pytest.mark.parametrize("op", [op for op in SHARED if op not in CONTROL])
def test_operands_and_type_variables_are_onnx_s(op):
    inputs, outputs, types, _, _ = ROWS[op]
    inputs = [word for word in inputs if not word.startswith(ADDITIONS)]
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
    words = [word for word in ROWS[op][3] if not word.startswith(ADDITIONS)]
    ours = [re.fullmatch(r"(\w+)(\??):([^=]+)=?(.*)", word).groups() for word in words]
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


HISTORY = re.findall(
    r'\{(\d+),\s+"(.*?)"(?:,\s+"(.*?)")?(,\s+\w+)?\}',
    re.sub(r'"\s+"', "", (ROOT / "core/graph/ops/history.cpp").read_text()),
)
EVERY_SCHEMA = onnx.defs.get_all_schemas_with_history()


def operands(schema):
    return {
        (side, i): parameter
        for side, parameters in (("input", schema.inputs), ("output", schema.outputs))
        for i, parameter in enumerate(parameters)
    }


def gains(op, old, new):
    """What the schemas show of a change, in the table's words. Dtypes come one at a time."""
    before, after = operands(old), operands(new)
    words = {f"attribute:{name}" for name in new.attributes.keys() - old.attributes.keys()}
    for side, i in after.keys() - before.keys():
        name = after[side, i].name
        words.add(f"moved:{name}={i}" if name in old.attributes else f"{side}:{i}")
    for (side, i), parameter in after.items():
        variable = ROWS[op][side == "output"][i].split(":")[1]
        if (side, i) in before:
            added = onnx_dtypes(parameter.types) - onnx_dtypes(before[side, i].types) - {"bf16"}
            words |= {f"dtypes:{variable}={dtype}" for dtype in added}
    return words


def spelled_out(words):
    groups = {"byte": "i8/u8", "index": "i32/i64", "signed": "i8/i16/i32/i64"}
    groups["float6"] = "f6e2m3/f6e3m2"
    for word in words:
        if found := re.fullmatch(r"dtypes:(\w+)=(.*)", word):
            dtypes = our_dtypes("/".join(groups.get(name, name) for name in found[2].split("|")))
            yield from (f"dtypes:{variable}={dtype}" for variable in found[1] for dtype in dtypes)
        elif word.startswith(("attribute", "moved", "input", "output")):
            yield word


def variable_count(op, schema):
    """Of the operands that the op still has, less its shape inputs."""
    pairs = (
        zip(ROWS[op][0], schema.inputs, strict=False),
        zip(ROWS[op][1], schema.outputs, strict=False),
    )
    data = [p for word, p in itertools.chain(*pairs) if "!" not in word]
    return len({p.type_str for p in data if len(onnx_dtypes(p.types)) > 1})


def test_the_opset_is_onnx_s_newest():
    header = (ROOT / "sdk/include/backplane/plugin.h").read_text()
    assert f"#define BP_OPSET {onnx.defs.onnx_opset_version()} " in header


@pytest.mark.parametrize("op", [op for op in SHARED if not {"core", "view"} & {*ROWS[op][4]}])
def test_the_history_has_every_change_to_an_op(op):
    schemas = {s.since_version: s for s in EVERY_SCHEMA if s.name == op and not s.domain}
    rows = {int(n): (words.split(), rule) for n, ops, words, rule in HISTORY if op in ops.split()}
    first = max(
        (opset for opset, (words, rule) in rows.items() if not words and not rule), default=1
    )
    # Resize needed inputs before opset 13 that a node no longer has.
    oldest = max((opset for opset in schemas if opset <= 11), default=min(schemas))
    assert first == (13 if op == "Resize" else oldest)
    assert rows.keys() <= schemas.keys()
    for earlier, opset in itertools.pairwise(sorted(n for n in schemas if n >= first)):
        old, new = schemas[earlier], schemas[opset]
        # Schemas do not show new choices or meanings. Read the op's text, and give it a row.
        assert opset in rows or opset <= 29
        words, rule = rows.get(opset, ([], ""))
        later = [word for n in rows if n >= opset for word in rows[n][0]]
        lacked = tuple(f"dtypes:{word[9]}" for word in later if word.startswith("variable:"))
        expected = {word for word in gains(op, old, new) if not word.startswith(lacked)}
        assert set(spelled_out(words)) == expected, opset
        if variable_count(op, new) > variable_count(op, old):
            assert any(word.startswith("variable:") for word in words), opset
        for name in old.attributes.keys() & new.attributes.keys():
            assert rule or old.attributes[name].default_value == new.attributes[name].default_value
