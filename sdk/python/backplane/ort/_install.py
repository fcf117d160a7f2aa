"""Makes `import onnxruntime` give Backplane."""

import importlib
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

import backplane
from backplane.ort import _dtypes, _errors
from backplane.ort._process import __version__, get_build_info

_NAME = "onnxruntime"
#: Holds an `onnxruntime.py` that calls `install()`. The workers of `multiprocessing` inherit
#: `sys.path` but not `sys.meta_path`, and would otherwise import the real package.
_SITE = str(Path(__file__).parent / "_site")


def _real_folders() -> list[str]:
    """Where the real package is, if it is installed."""
    spec = PathFinder.find_spec(_NAME, [entry for entry in sys.path if entry != _SITE])
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


def _contents(has_tools: bool) -> dict[str, dict[str, Any]]:
    """The attributes of each module that Backplane stands in for."""
    ort = sys.modules["backplane.ort"]
    api = {name: getattr(ort, name) for name in ort.__all__ if name != "install"}
    modules: dict[str, dict[str, Any]] = {
        _NAME: api | {"__backplane__": backplane.__version__},
        f"{_NAME}.capi": {},
        f"{_NAME}.capi._pybind_state": api | _errors.CLASSES,
        f"{_NAME}.capi.onnxruntime_pybind11_state": api | _errors.CLASSES,
        f"{_NAME}.capi.onnxruntime_inference_collection": api | {"Session": ort.InferenceSession},
        f"{_NAME}.capi.build_and_package_info": {"package_name": _NAME, "__version__": __version__},
    }
    if not has_tools:
        modules[f"{_NAME}.transformers"] = {}
        modules[f"{_NAME}.transformers.io_binding_helper"] = {"TypeHelper": _dtypes.TypeHelper}
    return modules


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata` says about "onnxruntime"."""

    def read_text(self, filename: str) -> str | None:
        fields = f"Name: {_NAME}\nVersion: {__version__}\nSummary: {get_build_info()}\n"
        files = {"METADATA": f"Metadata-Version: 2.1\n{fields}", "top_level.txt": f"{_NAME}\n"}
        return files.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(_SITE, path)


class _Importer(importlib.metadata.DistributionFinder, Loader):
    """Serves the runtime's modules. The real package's Python tools load from its own folder."""

    def __init__(self) -> None:
        self._real = _real_folders()
        self.modules = _contents(has_tools=bool(self._real))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        spec = ModuleSpec(name, self, origin=sys.modules["backplane.ort"].__file__)
        spec.has_location = True
        if any(other.startswith(f"{name}.") for other in self.modules):
            spec.submodule_search_locations = list(self._real) if name == _NAME else []
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self.modules[module.__name__])

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterator[importlib.metadata.Distribution]:
        """A search of given folders is left alone, and a list of everything has the name once."""
        name = context.name if context else None
        is_wanted = name.lower() == _NAME if name else not self._real
        if is_wanted and (context is None or context.path is sys.path):
            yield _Distribution()


def install() -> None:
    """From now on, `import onnxruntime` gives Backplane, here and in `multiprocessing` workers.

    Call it before importing the libraries that use ONNX Runtime. A second call does nothing.
    """
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if getattr(sys.modules.get(_NAME), "InferenceSession", None) is not None:
        warnings.warn(
            "onnxruntime is already imported, and the modules that imported it keep the real one. "
            "Call backplane.ort.install() before importing them",
            stacklevel=2,
        )
    for name in list(sys.modules):
        if name.partition(".")[0] == _NAME:
            del sys.modules[name]
    importer = _Importer()
    sys.meta_path.insert(0, importer)
    if _SITE not in sys.path:
        # Programs take the first entry to be their own folder.
        sys.path.insert(1, _SITE)
    # Programs reach `onnxruntime.capi` and its modules as attributes, without importing them.
    for name in importer.modules:
        importlib.import_module(name)
