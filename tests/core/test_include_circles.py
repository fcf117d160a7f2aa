"""The lint's check that folders do not include each other."""

import subprocess
import sys

from support.cli import ROOT


def test_a_circle_through_a_subfolder_is_named(tmp_path):
    def check():
        sources = [path.relative_to(tmp_path) for path in tmp_path.rglob("*pp")]
        command = [sys.executable, ROOT / ".ci/include_circles.py", *sources]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "part/a/inner").mkdir(parents=True)
    (tmp_path / "part/a/outer.hpp").touch()
    (tmp_path / "part/a/inner/inner.hpp").write_text('#include "a/outer.hpp"')
    assert check().returncode == 0
    (tmp_path / "part/a/outer.cpp").write_text('#include "inner/inner.hpp"')
    assert check().returncode == 1
    assert "part/a/outer.cpp includes part/a/inner/inner.hpp" in check().stderr
