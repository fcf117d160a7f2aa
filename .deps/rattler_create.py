"""Create a conda-forge environment on a machine with no conda tool: PREFIX SPEC..."""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def create(prefix: str, specs: list[str]) -> None:
    platform = os.environ.get("CONDA_SUBDIR")
    records = await solve(
        ["conda-forge"],
        specs,
        platforms=[platform, "noarch"] if platform else None,
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
