"""Where pip puts the plugins that ship as wheels."""

import site
from pathlib import Path


def installed_folders() -> list[str]:
    """Not all of `sys.path`, which may hold the working directory."""
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    roots = [str(Path(__file__).parents[1]), *user, *site.getsitepackages()]
    folders = dict.fromkeys(Path(root, "backplane_plugins") for root in roots)
    return [str(folder) for folder in folders if folder.is_dir()]
