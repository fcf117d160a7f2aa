""".npy and TensorProto files, against NumPy and the onnx package."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import library

NUMPY_DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
SHAPES = [(), (0, 3), (5,), (2, 3, 4)]


def counting(shape, dtype):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("endian", "<>")
def test_npy_loads_in_every_layout(tmp_path, version, order, endian):
    path = tmp_path / "x.npy"
    for dtype in NUMPY_DTYPES:
        for shape in SHAPES:
            want = counting(shape, dtype)
            with path.open("wb") as file:
                np.lib.format.write_array(file, want.astype(endian + dtype, order=order), version)
            np.testing.assert_array_equal(library.load_tensor(path), want, strict=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_numpy_and_onnx_read_what_is_written(tmp_path, shape):
    for dtype in NUMPY_DTYPES:
        want = counting(shape, dtype)
        library.save_tensor(tmp_path / "x.npy", want)
        library.save_tensor(tmp_path / "x.pb", want)
        np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), want, strict=True)
        got = numpy_helper.to_array(onnx.load_tensor(tmp_path / "x.pb"))
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.int4])
def test_a_dtype_that_npy_lacks_needs_a_pb_file(tmp_path, dtype):
    want = counting((5,), dtype)
    with pytest.raises(library.StatusError, match=r"\.pb"):
        library.save_tensor(tmp_path / "x.npy", want)
    assert not (tmp_path / "x.npy").exists()
    library.save_tensor(tmp_path / "x.pb", want)
    assert library.load_tensor(tmp_path / "x.pb").tolist() == [0, 1, 2, 3, 4]


def test_the_format_is_told_by_content_not_by_name(tmp_path):
    want = counting((300, 3), "f4")
    (tmp_path / "x.npy").write_bytes(numpy_helper.from_array(want).SerializeToString())
    np.testing.assert_array_equal(library.load_tensor(tmp_path / "x.npy"), want)


def npy(header, data=b""):
    return b"\x93NUMPY\x01\0" + len(header).to_bytes(2, "little") + header.encode() + data


def test_a_header_from_another_writer_loads(tmp_path):
    header = '{"shape":(2L,1L),"fortran_order":False,"descr":"<i2"}'
    (tmp_path / "x.npy").write_bytes(npy(header, b"\x01\0\x02\0"))
    assert library.load_tensor(tmp_path / "x.npy").tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy("{'descr': '<f4', 'shape': (3,)}", bytes(8)), "cut off"),
        (npy("{'descr': '<f4', 'shape': (3,)}")[:20], "cut off"),
        (npy("{'descr': '<f4', 'shape': (4294967296, 4294967296)}"), "limit"),
        (npy("{'descr': '<f4', 'shape': (-1,)}"), "negative"),
        (npy("{'descr': '<f4', 'shape': (a,)}"), "damaged"),
        (npy("{'descr': '<f4'}"), "lacks"),
        (npy("{'descr': '|O', 'shape': ()}"), "dtype '|O'"),
        (npy("{'descr': '<c8', 'shape': ()}"), "dtype '<c8'"),
        (npy("{'descr': [('a', '<f4')], 'shape': ()}"), "records"),
        (b"\x93NUMPY\x04\0\0\0", "version 4"),
        (b"PK\x03\x04" + bytes(30), "zip archive"),
        (b"1.0, 2.0, 3.0\n", "no .npy file"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(library.StatusError) as caught:
        library.load_tensor(tmp_path / "x.npy")
    assert "x.npy'" in str(caught.value) and cause in str(caught.value)


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(library.StatusError, match=r"cannot write .*absent/x\.npy"):
        library.save_tensor(tmp_path / "absent/x.npy", np.zeros(1))
