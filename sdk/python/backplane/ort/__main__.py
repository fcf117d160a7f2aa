"""`python -m backplane.ort script.py`: runs a program with Backplane as its `onnxruntime`."""

import argparse
import os
import pkgutil
import runpy
import sys

from backplane.ort import install


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m backplane.ort",
        usage="%(prog)s [OPTION...] (SCRIPT | -m MODULE | -c CODE) [ARG...]",
        description="Run a Python program with Backplane in place of ONNX Runtime.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", help="devices to use whatever the program asks for: acme,cpu")
    parser.add_argument("--plugin", action="append", metavar="FILE", help="load this plugin too")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="set an option"
    )
    rest = argparse.REMAINDER
    parser.add_argument("-m", dest="module", nargs=rest, help="run a module, as python -m does")
    parser.add_argument("-c", dest="code", nargs=rest, help="run this code, as python -c does")
    parser.add_argument("script", nargs=rest, help="the script and its arguments")
    return parser


def _export_options(arguments: argparse.Namespace) -> None:
    """The environment carries them to the program's workers too."""
    entries = [*os.environ.get("BACKPLANE_OPTIONS", "").split(";"), *arguments.set]
    if arguments.device:
        entries.append(f"device={arguments.device}")
    if arguments.plugin:
        # A key's last entry counts, so this one repeats the files of the one before.
        before = [entry.removeprefix("plugin=") for entry in entries if entry.startswith("plugin=")]
        files = [*before[-1:], *map(os.path.abspath, arguments.plugin)]
        entries.append("plugin=" + ":".join(filter(None, files)))
    if any(entries):
        os.environ["BACKPLANE_OPTIONS"] = ";".join(filter(None, entries))


def _run_script(path: str) -> None:
    is_plain_file = pkgutil.get_importer(path) is None
    if is_plain_file and not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    runpy.run_path(path, run_name="__main__")


def main() -> None:
    parser = _parser()
    arguments = parser.parse_args()
    # After -m or -c, argparse gives `script` whatever follows a "--".
    command = (arguments.module or arguments.code or []) + arguments.script
    if not command:
        parser.error("name a script, a module or code to run")
    if not (arguments.module or arguments.code or os.path.exists(command[0])):
        parser.error(f"cannot open {command[0]!r}: no such file")
    _export_options(arguments)
    install()
    sys.argv = list(command)
    if arguments.module:
        runpy.run_module(command[0], run_name="__main__", alter_sys=True)
    elif arguments.code:
        sys.argv[0] = "-c"
        sys.modules["__main__"] = module = type(sys)("__main__")
        exec(compile(command[0], "<string>", "exec"), vars(module))
    else:
        _run_script(command[0])


if __name__ == "__main__":
    main()
