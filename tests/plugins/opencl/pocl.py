"""The environment in which a command sees PoCL's two devices."""

import functools
from pathlib import Path

from support.build import BUILD, shell

DEVICES = ["opencl:0", "opencl:1"]
#: The second device poses as a small GPU, and a third as one that is too old. See disguise.c.
DISGUISED = {
    "OPENCL_LAYERS": str(BUILD / "tests/plugins/opencl/opencl_disguise.so"),
    "POCL_DEVICES": "cpu cpu cpu",
}


@functools.cache
def _variables() -> dict[str, str]:
    entries = shell(Path(__file__).with_name("pocl.sh"), "env", "-0", env={"POCL_DEVICES": ""})
    return dict(entry.split("=", 1) for entry in entries.split("\0") if entry)


def environment(**changes: str) -> dict[str, str]:
    return _variables() | changes
