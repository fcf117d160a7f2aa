"""Whatever happens to a model's files, a program answers from the weights that were loaded."""

import os
import resource
import shutil

import backplane as bp
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import graphs, library

SMALL, LARGE = 100, 20_000  # Rows of 256 bytes. A file of over 4 MiB is not kept in memory.
# Two sizes for `n` need a second plan, which reads the weights again.
GRAPH = """g (int64[n] rows, float[n, 64] x) => (y, z) {
    y = Gather(table, rows)  z = MatMul(x, w)
}"""


def save(folder, value, rows, external):
    """Returns the file with the weights, which all have this value."""
    model = graphs.parse(GRAPH)
    for name, shape in (("table", (rows, 64)), ("w", (64, 512))):
        model.graph.initializer.append(numpy_helper.from_array(np.full(shape, value, "f"), name))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="data")
    return folder / ("data" if external else "model.onnx")


def write_into(live, new):
    with live.open("r+b") as file:
        file.write(new.read_bytes())


def write_and_hide(live, new):
    before = live.stat()
    write_into(live, new)
    os.utime(live, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_after_renaming(live, new):
    write_into(live.rename(live.with_name("earlier")), new)


KEEPING = {
    "replaced": lambda live, new: new.replace(live),
    "deleted": lambda live, new: shutil.rmtree(live.parent),
    "moved": lambda live, new: live.parent.rename(live.parent.with_name("elsewhere")),
    "made private": lambda live, new: live.chmod(0o400),
}
LOSING = {
    "copied over": lambda live, new: shutil.copyfile(new, live),
    "written into": write_into,
    "written into with its time put back": write_and_hide,
    "renamed and written into": write_after_renaming,
    "emptied": lambda live, new: os.truncate(live, 0),
    "cut short": lambda live, new: os.truncate(live, 5000),
}


def assert_answers_or_refuses(run, may_refuse):
    try:
        y, z = (output.numpy() for output in run())
    except bp.Error as error:
        assert may_refuse and "has changed since the model was loaded" in str(error)
    else:
        assert (y == 1).all() and (z == 64).all()


def feeds(rows, batch):
    return {"rows": np.array([0, rows - 1]), "x": np.ones((batch, 64), np.float32)}


@pytest.mark.parametrize("change", [*KEEPING, *LOSING])
@pytest.mark.parametrize("external", [False, True], ids=["inside", "external"])
@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("device", [None, "cpu", "sim"], ids=["not compiled", "cpu", "sim"])
def test_answers_never_mix_two_versions_of_a_file(tmp_path, change, external, rows, device):
    live, new = (save(tmp_path / name, n, rows, external) for name, n in (("live", 1), ("new", 2)))
    runtime = bp.Runtime({"sim.devices": 1, "threads": 1})
    model = bp.Model.load(tmp_path / "live/model.onnx")
    program = device and runtime.compile(model, device)
    {**KEEPING, **LOSING}[change](live, new)

    lost = rows == LARGE and change in LOSING
    if program:
        assert_answers_or_refuses(lambda: program.run(feeds(rows, 2)), False)
        assert_answers_or_refuses(lambda: program.run(feeds(rows, 3)), lost)
        assert_answers_or_refuses(lambda: program.run(feeds(rows, 2)), False)
    assert_answers_or_refuses(lambda: runtime.compile(model, "cpu").run(feeds(rows, 2)), lost)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("rows", [SMALL, LARGE])
def test_a_program_holds_no_descriptor_and_its_end_frees_the_file(tmp_path, rows, external):
    save(tmp_path / "live", 1, rows, external)
    runtime = bp.Runtime({"threads": 1})
    before = os.listdir("/proc/self/fd")
    program = runtime.compile(tmp_path / "live/model.onnx", "cpu")
    program.run(feeds(rows, 3))
    assert os.listdir("/proc/self/fd") == before
    del program
    with open("/proc/self/maps") as maps:
        assert str(tmp_path) not in maps.read()


@pytest.mark.parametrize("name", ["x.npy", "x.pb"])
def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, name):
    earlier = graphs.floats(3)
    library.save_tensor(tmp_path / name, earlier)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(library.StatusError, match=f"{name}': File too large"):
            library.save_tensor(tmp_path / name, graphs.floats(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == [name]
    np.testing.assert_array_equal(library.load_tensor(tmp_path / name), earlier)
