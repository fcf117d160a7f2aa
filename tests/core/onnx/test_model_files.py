"""How tensors are stored, external data, versions, and files that are no model."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import cli, graphs, library
from support.graphs import floats, port

WEIGHTS = floats(300, 200)
ROW = np.array(299)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 90387606\n"
DTYPES = sorted(
    set(TensorProto.DataType.keys()) - {"UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128"}
)


def failure(call, *args, **options):
    with pytest.raises(library.StatusError) as caught:
        call(*args, **options)
    return caught.value


def lookup(weights):
    """A model that gives one row of its weights."""
    node = helper.make_node("Gather", ["w", "row"], ["y"])
    return graphs.model([node], [port("row", ROW)], initializer=[weights])


def external(location, shape=WEIGHTS.shape, **entries):
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=shape)
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weights.external_data.add(key=key, value=str(value))
    return lookup(weights)


def save(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_reads_weights(model, **options):
    np.testing.assert_array_equal(library.run(model, [ROW], **options)[0], WEIGHTS[ROW])


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("count", [7, 2001])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_loads_from_raw_bytes_and_from_its_list(tmp_path, dtype, count, raw):
    number = TensorProto.DataType.Value(dtype)
    pattern = [1, 2, 4] if dtype == "FLOAT8E8M0" else [1, 0, 1 if "U" in dtype[0] else -2]
    values = np.resize(pattern, count).astype(helper.tensor_dtype_to_np_dtype(number))
    stored = helper.make_tensor("y", number, [count], values, raw=raw)
    path = save(graphs.model([], initializer=[stored]), tmp_path / "model.onnx")
    (got,) = library.run(path)
    assert got.dtype == values.dtype
    assert got.tobytes() == values.tobytes()


@pytest.mark.parametrize("padding", range(4))
def test_weights_load_at_any_alignment_in_the_file(tmp_path, padding):
    model = lookup(numpy_helper.from_array(WEIGHTS, "w"))
    model.producer_name = "p" * (padding + 1)
    assert_reads_weights(save(model, tmp_path / "model.onnx"))
    assert_reads_weights(model)


def test_any_byte_but_zero_is_true():
    stored = TensorProto(name="b", data_type=TensorProto.BOOL, dims=[100], raw_data=b"\0\xfe" * 50)
    model = graphs.model([helper.make_node("Not", ["b"], ["y"])], initializer=[stored])
    assert library.run(model)[0].view(np.uint8).tolist() == [1, 0] * 50


def sparse(indices, shape=(2, 3)):
    parts = numpy_helper.from_array(np.float32([5, 7]), "y"), numpy_helper.from_array(indices)
    return graphs.model([], sparse_initializer=[helper.make_sparse_tensor(*parts, shape)])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_filled_with_zeros(indices):
    assert library.run(sparse(np.array(indices)))[0].tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize("indices", [[1, 6], [-1, 2], [[0, 3], [1, 2]], [1]])
def test_sparse_indices_are_checked(indices):
    assert "sparse tensor" in str(failure(library.run, sparse(np.array(indices))))


def test_a_huge_sparse_tensor_is_checked_before_it_is_allocated():
    assert "has the index -1" in str(failure(library.run, sparse(np.array([0, -1]), [2**39])))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "needs 12 bytes, and it has 8"),
        ({"dims": [3], "float_data": [1]}, "needs 3 values, and it has 1"),
        ({"dims": [2**20, 2**20]}, "and it has 0"),
        ({"dims": [2**32, 2**32]}, "limit of 2^40"),
        ({"dims": [-1]}, "negative dimension"),
    ],
)
def test_a_tensor_whose_data_does_not_fit_its_shape_is_named(fields, cause):
    model = lookup(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    message = str(failure(library.load, model))
    assert "tensor 'w'" in message and cause in message


@pytest.mark.parametrize("offset", [0, 3, 4100])
def test_external_data_loads_from_any_offset_in_a_subfolder(tmp_path, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes())
    model = external("data/w.bin", offset=offset, length=WEIGHTS.nbytes)
    assert_reads_weights(save(model, tmp_path / "model.onnx"))
    assert_reads_weights(model, folder=tmp_path)
    assert "no folder was given" in str(failure(library.load, model))


def test_a_hub_cache_of_links_loads(tmp_path):
    save(external("model.data"), tmp_path / "blobs/1f")
    (tmp_path / "blobs/2e").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../blobs/1f")
    (snapshot / "model.data").symlink_to("../../blobs/2e")
    assert_reads_weights(snapshot / "model.onnx")


def test_data_beside_the_real_file_of_a_linked_model_loads(tmp_path):
    real = save(external("w.bin"), tmp_path / "store/model.onnx")
    (tmp_path / "store/w.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "app").mkdir()
    (tmp_path / "app/latest.onnx").symlink_to(real)
    assert_reads_weights(tmp_path / "app/latest.onnx")


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("{root}/model-other/w.bin", {}, "absolute path"),
        ("../model-other/w.bin", {}, "outside the model's folder"),
        ("sub/../../model-other/w.bin", {}, "outside the model's folder"),
        ("link/w.bin", {}, "outside the model's folder"),
        ("w.bin", {"offset": 4}, "past the end"),
        ("w.bin", {"offset": 2**64 - 1}, "past the end"),
        ("w.bin", {"offset": -4}, "offset '-4'"),
        ("w.bin", {"length": 16}, "and it has 16"),
        ("pipe", {}, "not a regular file"),
        ("pointer", {}, "Git LFS pointer"),
        ("", {}, "unusable location"),
    ],
)
def test_external_data_outside_the_folder_or_the_file_is_refused(
    tmp_path, location, entries, cause
):
    path = save(external(location.format(root=tmp_path), **entries), tmp_path / "model/model.onnx")
    (tmp_path / "model-other").mkdir()
    for folder in ("model", "model-other"):
        (tmp_path / folder / "w.bin").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "model/link").symlink_to("../model-other")
    (tmp_path / "model/pointer").write_bytes(LFS_POINTER)
    os.mkfifo(tmp_path / "model/pipe")
    assert cause in str(failure(library.run, path, [ROW]))


@pytest.mark.parametrize("shape", [(300, 200), (2, 2)])
def test_a_model_is_planned_without_its_weights_but_not_run(tmp_path, shape):
    path = save(external("gone.bin", shape), tmp_path / "model.onnx")
    assert [node["op"] for node in cli.plan(path)["nodes"]] == ["Gather"]
    error = failure(library.run, path, [np.array(0)])
    assert error.status == library.UNAVAILABLE and "'gone.bin' is missing" in str(error)


def test_more_than_2_gb_of_external_data_runs(tmp_path):
    rows, start = 3_000_000, 2**32
    with open(tmp_path / "w.bin", "wb") as file:  # Nearly all of it is a hole.
        file.seek(start + (rows - 1) * WEIGHTS[0].nbytes)
        file.write(WEIGHTS[0].tobytes())
    assert rows * WEIGHTS[0].nbytes > 2**31
    path = save(external("w.bin", (rows, 200), offset=start), tmp_path / "model.onnx")
    np.testing.assert_array_equal(library.run(path, [np.array(rows - 1)])[0], WEIGHTS[0])


def test_a_newer_ir_version_and_unknown_fields_load():
    model = lookup(numpy_helper.from_array(WEIGHTS, "w"))
    model.ir_version = 99
    assert_reads_weights(model.SerializeToString() + b"\xfa\x07\x03new")


def test_a_newer_opset_is_refused_with_the_range_and_the_override():
    model, _ = graphs.single("Relu", [WEIGHTS], opset=40)
    message = str(failure(library.load, model))
    assert "opset 40" in message and "1 to 29" in message and "opset=29" in message
    library.load(model, opset="29")
    assert "from 1 to 29" in str(failure(library.load, model, opset="40"))
    assert "'opest'" in str(failure(library.load, model, opest="29"))


def checkpoint():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"", "empty"),
        (LFS_POINTER, "a Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html lang=en>", "an HTML page"),
        (checkpoint(), "a PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "a PyTorch checkpoint"),
        (b'\x02\0\0\0\0\0\0\0{"', "a safetensors file"),
        (b"GGUF\x03\0\0\0", "a GGUF file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named(tmp_path, content, kind):
    (tmp_path / "model.onnx").write_bytes(content)
    message = str(failure(library.load, tmp_path / "model.onnx"))
    assert f"model.onnx' is not an ONNX model: it is {kind}" in message


def test_a_directory_and_a_missing_file_are_named(tmp_path):
    assert "is a directory" in str(failure(library.load, tmp_path))
    assert "absent.onnx': No such file" in str(failure(library.load, tmp_path / "absent.onnx"))


def test_a_file_cut_off_anywhere_says_so():
    model = lookup(numpy_helper.from_array(floats(4, 4), "w"))
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        assert "cut off" in str(failure(library.load, whole[:length]))
