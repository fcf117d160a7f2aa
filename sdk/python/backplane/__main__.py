"""The `backplane` command, which the package carries."""

import os
import signal
import sys
from pathlib import Path

from backplane._plugins import installed_folders


def main() -> None:
    program = Path(__file__).parent / "bin" / "backplane"
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if folders := installed_folders():
        listed = os.environ.get("BACKPLANE_PLUGIN_PATH")
        os.environ["BACKPLANE_PLUGIN_PATH"] = ":".join([listed, *folders] if listed else folders)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
