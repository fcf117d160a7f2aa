"""`import onnxruntime` giving Backplane. Each case has a process of its own."""

import sys
import textwrap
from pathlib import Path

import backplane
import numpy as np
import pytest
from support import graphs
from support.build import shell
from support.cli import CommandError

LAUNCH = ("-m", "backplane.ort")
RUN = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("neg.onnx", providers=["CPUExecutionProvider"])
assert session.run(None, {"x": np.ones(2, np.float32)})[0].tolist() == [-1, -1]
print(type(session).__module__.split(".")[0], *session.get_providers())
"""


def runner(folder, has_real):
    """Without the real package, Python sees only NumPy and Backplane."""
    model = graphs.parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    (folder / "neg.onnx").write_bytes(model.SerializeToString())
    site = folder / "site"
    site.mkdir()
    for package in Path(np.__file__).parents[1].glob("numpy*"):
        (site / package.name).symlink_to(package)
    env = {"PYTHONPATH": f"{Path(backplane.__file__).parents[1]}:{site}"}
    flags = [] if has_real else ["-S"]
    return lambda *args: shell(sys.executable, *flags, *args, cwd=folder, env=env).strip()


@pytest.fixture(params=[True, False], ids=["beside the real one", "alone"])
def python(request, tmp_path):
    return runner(tmp_path, request.param)


def test_the_package_is_there_for_every_way_of_looking(python):
    code = """
        import importlib.metadata, importlib.util, backplane.ort
        backplane.ort.install()
        backplane.ort.install()
        assert importlib.util.find_spec("onnxruntime").origin
        import onnxruntime
        from onnxruntime import *
        from onnxruntime.capi import _pybind_state, build_and_package_info
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession as Same
        assert InferenceSession is Same is backplane.ort.InferenceSession
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert importlib.metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]
        assert _pybind_state.get_available_providers()[-1] == "CPUExecutionProvider"
        assert importlib.util.find_spec("onnxruntime.training") is None
        try:
            InferenceSession("missing.onnx")
        except onnxruntime.capi.onnxruntime_pybind11_state.NoSuchFile:
            print("onnxruntime_pybind11_state" in open("/proc/self/maps").read())
    """
    assert python("-c", textwrap.dedent(code)) == "False"


def test_a_script_runs_as_python_would_run_it(python, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/sibling.py").write_text(RUN)
    (tmp_path / "app/main.py").write_text("import sibling, sys; print(__name__, *sys.argv)")
    lines = python(*LAUNCH, "app/main.py", "--device", "-m", "--", "x").splitlines()
    assert lines == ["backplane CPUExecutionProvider", "__main__ app/main.py --device -m -- x"]


def test_workers_get_backplane_and_the_chosen_device(python, tmp_path):
    (tmp_path / "main.py").write_text(f"""import multiprocessing
if __name__ == "__main__":
    for method in ("spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=exec, args=({RUN!r}, {{}}))
        worker.start()
        worker.join()
""")
    lines = python(*LAUNCH, "--set", "sim.devices=1", "--device", "sim", "main.py").splitlines()
    assert lines == ["backplane sim CPUExecutionProvider"] * 2


def test_the_launcher_takes_modules_and_code_and_keeps_the_exit_status(tmp_path):
    python = runner(tmp_path, has_real=False)
    (tmp_path / "app.py").write_text(f"{RUN}import sys; print(sys.argv[1:])")
    assert python(*LAUNCH, "-m", "app", "-c", "--", "1").splitlines()[1] == "['-c', '--', '1']"
    assert python(*LAUNCH, "-c", RUN) == "backplane CPUExecutionProvider"
    with pytest.raises(CommandError, match="gave up"):
        python(*LAUNCH, "-c", "raise SystemExit('gave' + ' up')")
    with pytest.raises(CommandError, match=r"cannot open 'nope\.py'"):
        python(*LAUNCH, "nope.py")
    with pytest.raises(CommandError, match="No module named 'onnxruntime'"):
        python("app.py")


def test_optimums_type_helper_is_there_without_the_real_package(tmp_path):
    code = """from onnxruntime.transformers.io_binding_helper import TypeHelper as T
print(*(T.ort_type_to_numpy_type(f"tensor({t})").__name__ for t in ("float", "int64")))"""
    assert runner(tmp_path, has_real=False)(*LAUNCH, "-c", code) == "float32 int64"


def test_installing_late_warns_and_serves_later_imports(tmp_path):
    code = """import onnxruntime, backplane.ort, warnings
with warnings.catch_warnings(record=True) as caught:
    backplane.ort.install()
assert "already imported" in str(caught[0].message)"""
    assert runner(tmp_path, has_real=True)("-c", code + RUN) == "backplane CPUExecutionProvider"


def test_the_real_packages_tools_still_import(tmp_path):
    code = """from onnxruntime.quantization import quantize_dynamic
quantize_dynamic("neg.onnx", "neg.onnx")"""
    output = runner(tmp_path, has_real=True)(*LAUNCH, "-c", code + RUN)
    assert output == "backplane CPUExecutionProvider"
