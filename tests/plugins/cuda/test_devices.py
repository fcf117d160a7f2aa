"""Finding devices, or saying why there are none."""

import ctypes
import shutil
from pathlib import Path

import numpy as np
import pytest
from plugins.cuda.host_build import BF16, F16, F32, PLUGIN, model_of, randoms
from support import cli

from plugins.cuda import host_build

pytestmark = host_build.needed


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


without_driver = pytest.mark.skipif(has_driver(), reason="this machine has an NVIDIA driver")

TOOLKIT = Path(shutil.which("nvcc") or "/").resolve().parent.parent
INPUTS = randoms(F32, x=(2, 3))
RELU = model_of("y = Relu(x)", INPUTS)


def uuid(number, kind="GPU"):
    return "-".join([kind, *(f"a{number}" * size for size in (4, 2, 2, 2, 6))])


def listing(*flags, **env):
    found = cli.backplane_json("devices", *flags, env=env)
    plugin = next(p for p in found["plugins"] if p["name"] == "cuda" and p["state"] != "shadowed")
    return [d for d in found["devices"] if d["name"].startswith("cuda:")], plugin


def failure(*flags, **env):
    with pytest.raises(cli.CommandError) as error:
        cli.run(RELU, INPUTS, *flags, env=env)
    assert error.value.returncode == 1
    return error.value.stderr


@without_driver
def test_with_no_driver_the_plugin_loads_and_says_why_it_has_no_device():
    devices, plugin = listing()
    assert not devices
    assert "no NVIDIA driver" in plugin["reason"] and "libcuda.so.1" in plugin["reason"]
    assert "no NVIDIA driver" in cli.backplane("devices").stdout


@without_driver
def test_with_no_driver_cuda_alone_fails_and_a_list_runs():
    assert "no NVIDIA driver" in failure("--device", "cuda")
    (y,), report = cli.run_with_report(RELU, INPUTS, "--device", "cuda,cpu")
    np.testing.assert_array_equal(y, np.maximum(INPUTS["x"], 0))
    assert "no NVIDIA driver" in " ".join(report["notes"])


def test_the_toolkits_stub_has_every_function_that_we_look_up(tmp_path):
    stub = TOOLKIT / "lib64/stubs/libcuda.so"
    if not stub.exists():
        pytest.skip("the toolkit's stub driver was not found")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    _, plugin = listing("--set", f"cuda.libraries={tmp_path}")
    assert "is the CUDA toolkit's stub" in plugin["reason"]


def test_the_installed_plugin_finds_its_libraries_by_the_option(tmp_path):
    for name in ("libcuda.so.1", "libcublasLt.so.12", "libcublasLt.so.13"):
        (tmp_path / name).symlink_to(host_build.STAND_IN)
    model = model_of("y = Gemm<transB=1>(x, x)", INPUTS)
    flags = ["--device", "cuda:1", "--strict", "--set", f"cuda.libraries=/absent:{tmp_path}"]
    host_build.assert_close(cli.run(model, INPUTS, *flags)[0], INPUTS["x"] @ INPUTS["x"].T)


@without_driver
def test_the_real_libraries_have_every_function_that_we_look_up(tmp_path):
    if not (TOOLKIT / "lib64/libcudnn.so.9").exists():
        pytest.skip("the toolkit has no cuDNN")
    (tmp_path / "libcuda.so.1").symlink_to(host_build.STAND_IN)
    inputs = randoms(F32, x=(1, 2, 3, 3))
    model = model_of("y = Conv(x, x); z = MatMul(x, x)", inputs, outputs="y z")
    flags = ["--device", "cuda", "--set", f"cuda.libraries={tmp_path}:{TOOLKIT}/lib64"]
    conv, matmul = cli.run_with_report(model, inputs, *flags)[1]["nodes"]
    assert "cuDNN cannot start" in conv["reason"]
    assert "cuBLASLt cannot start" in matmul["reason"]


def test_running_on_the_cpu_looks_for_no_nvidia_library(tmp_path):
    arguments = ["run", cli.model_file(RELU, tmp_path), *cli.input_flags(INPUTS, tmp_path)]

    def loader_log(device):
        return cli.backplane(*arguments, "--device", device, env={"LD_DEBUG": "libs"}).stderr

    assert "libcuda.so" in loader_log("cuda,cpu")
    assert "libcu" not in loader_log("cpu")
    assert "cuda" not in cli.backplane(*arguments, "--device", "cpu").stderr.lower()


@pytest.mark.parametrize(
    ("mask", "ids"),
    [
        ("2,0", [uuid(2, "MIG"), uuid(0)]),
        (f"{uuid(1)},GPU-a0", [uuid(1), uuid(0)]),
        (uuid(2, "MIG"), [uuid(2, "MIG")]),
        ("1,-1,0", [uuid(1)]),
        ("-1", []),
        ("", []),
    ],
)
def test_the_list_is_the_drivers_whatever_the_mask(mask, ids):
    env = {"HOST_CUDA_DEVICES": "gpu,gpu,mig", "CUDA_VISIBLE_DEVICES": mask}
    devices, plugin = listing("--plugin", PLUGIN, **env)
    assert [device["id"] for device in devices] == ids
    if not ids:
        assert f'shows no device (CUDA_VISIBLE_DEVICES is "{mask}")' in plugin["reason"]
        _, driverless = listing("--plugin", PLUGIN, HOST_CUDA_WITHOUT="libcuda")
        assert plugin["state"] != driverless["state"]


def test_memory_figures_come_from_the_driver():
    devices, _ = listing("--plugin", PLUGIN, HOST_CUDA_MEMORY="123456789")
    assert [(d["memory_total"], d["memory_free"]) for d in devices] == [(123456789, 123456789)] * 2


@pytest.mark.parametrize("rank", range(4))
def test_a_rank_opens_its_own_device_and_no_other(rank):
    env = {"HOST_CUDA_DEVICES": "gpu,gpu,gpu,gpu", "LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": str(rank)}
    assert [device["id"] for device in listing("--plugin", PLUGIN, **env)[0]] == [uuid(rank)]
    calls = host_build.run(model_of("y = Gemm<transB=1>(x, x)", INPUTS), INPUTS, env=env).calls
    assert [call for call in calls if call.startswith("context")] == [f"context {rank}"]


def test_planning_opens_no_device(tmp_path):
    log = tmp_path / "log"
    plan = cli.plan(RELU, "--plugin", PLUGIN, "--device", "cuda", env={"HOST_CUDA_LOG": str(log)})
    assert plan["nodes"][0]["device"] == "cuda:0"
    assert not log.exists()


def test_a_gpu_before_turing_is_listed_but_not_used():
    (old,), _ = listing("--plugin", PLUGIN, HOST_CUDA_DEVICES="old")
    assert "bf16" not in old["dtypes"]
    message = failure("--plugin", PLUGIN, "--device", "cuda", HOST_CUDA_DEVICES="old")
    assert "compute capability 7.0" in message and "7.5" in message
    result = host_build.run(RELU, INPUTS, device="auto", env={"HOST_CUDA_DEVICES": "old"})
    assert not result.calls


def test_a_wrong_option_value_is_named():
    assert "cuda.graphs must be auto, on or off" in failure(
        "--device", "cuda", "--set", "cuda.graphs=1"
    )


def test_a_t4_runs_f16_on_its_tensor_cores_and_widens_bf16():
    env = {"HOST_CUDA_DEVICES": "turing"}
    inputs = randoms(F16, q=(1, 2, 5, 16))
    model = model_of("y = Attention(q, q, q)", inputs)
    assert host_build.run_like_reference(model, inputs, env=env).calls[
        "launch bp_attention_tensor_64"
    ]
    inputs = randoms(BF16, q=(1, 2, 5, 16))
    result = host_build.run(model_of("y = Attention(q, q, q)", inputs), inputs, env=env)
    assert "bf16" in result.report["nodes"][0]["reason"]
    assert result.calls["launch bp_attention_plain"] == result.launches() == 1
