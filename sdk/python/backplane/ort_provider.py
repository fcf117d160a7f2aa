"""Backplane as a plugin execution provider of ONNX Runtime, which this module does not import."""

from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]


def get_library_path() -> str:
    """The file to give to `onnxruntime.register_execution_provider_library`."""
    # In a build tree, `bin` is a link into the prefix.
    prefix = (Path(__file__).parent / "bin").resolve().parent
    library = prefix / "lib" / "libbackplane_ort_provider.so"
    if not library.exists():
        raise FileNotFoundError(
            f"{library} is missing: Backplane was built without ONNX Runtime's headers"
        )
    return str(library)


def get_ep_name() -> str:
    """The `ep_name` of Backplane's entry in `onnxruntime.get_ep_devices()`."""
    return "BackplaneExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all the providers in the library."""
    return [get_ep_name()]
