"""Makes libraries ask the bundled libstdc++ for symbols by name alone.

auditwheel takes each C++ symbol version to be the system's, whichever file provides it.
"""

import sys

import lief

BUNDLED = "libbackplane-stdc++.so"


def main(paths: list[str]) -> None:
    for path in paths:
        library = lief.ELF.parse(path)
        assert library is not None
        if library.remove_version_requirement(BUNDLED):
            library.write(path)


if __name__ == "__main__":
    main(sys.argv[1:])
