"""Fails if the folders of the given C and C++ files include each other in a circle.

A subfolder counts as a folder of its own.
"""

import graphlib
import itertools
import os
import re
import sys
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s+"([^"]+)"', re.MULTILINE)


def resolve(source: Path, name: str) -> Path | None:
    """Every include path of the project is a folder above the file that includes."""
    candidates = (Path(os.path.normpath(folder / name)) for folder in source.parents)
    return next((path for path in candidates if path.is_file()), None)


def main(sources: list[Path]) -> str | None:
    """Describes one circle, if there is any."""
    includes: dict[Path, dict[Path, str]] = {}
    for source in sources:
        for name in INCLUDE.findall(source.read_text()):
            header = resolve(source, name)
            if header is not None and header.parent != source.parent:
                includes.setdefault(source.parent, {})[header.parent] = (
                    f"{source} includes {header}"
                )
    try:
        graphlib.TopologicalSorter(includes).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        steps = (includes[a][b] for a, b in itertools.pairwise(circle))
        return "\n  ".join(["These folders include each other in a circle:", *steps])
    return None


if __name__ == "__main__":
    sys.exit(main([Path(word) for word in sys.argv[1:] if os.path.exists(word)]))
