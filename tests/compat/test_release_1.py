"""Release 1's samples, built with its own C++ headers, run on today's library."""

import re
import subprocess

import pytest
from support import cli
from support.build import BUILD, shell, tool

RELEASE = "306935c"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    parts = ["core/include", "sdk/include", "samples"]
    archive = ["git", "-C", cli.ROOT, "archive", "-o", folder / "files.tar", RELEASE, *parts]
    if subprocess.run(archive, capture_output=True).returncode != 0:
        pytest.skip(f"this checkout's history lacks release 1, which is commit {RELEASE}")
    shell("tar", "xf", "files.tar", cwd=folder)
    return folder


def compile_in(release, *flags):
    shell(tool("CMAKE_CXX_COMPILER"), "-std=c++20", "-pthread", *flags, cwd=release)


def test_its_plugin_passes_check(release):
    compile_in(release, "-Isdk/include", "-shared", "-fPIC", "samples/plugins/toy.cpp", "-otoy.so")
    printed = cli.backplane("check", release / "toy.so").stdout
    assert re.search(r"toy:0: [1-9]\d+ passed, 0 failed", printed)


def test_its_program_reads_the_digits(release):
    library = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-lbackplane"]
    source = ["samples/digits/digits.cpp", '-DDIGITS_FOLDER="samples/digits"']
    compile_in(release, "-Icore/include", *source, *library, "-odigits")
    assert re.search(r"\b([1-9]\d*) of \1 match", shell(release / "digits", cwd=release))
