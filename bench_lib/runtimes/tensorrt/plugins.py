"""Load plugin libraries. They stay loaded for the life of the process, as engines call into them."""

import ctypes
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.runtimes.tensorrt.library import flavour, load_tensorrt
from bench_lib.runtimes.tensorrt.log import logger, refusal, take_errors


def load_plugins(libraries: Iterable[Path]) -> None:
    """Call it while a builder or a runtime lives, or the registry's errors pass our logger by."""
    _load_standard_plugins()
    for library in libraries:
        _load_library(library.resolve())


@cache
def _load_standard_plugins() -> None:
    if not load_tensorrt().init_libnvinfer_plugins(logger(), ""):
        raise refusal("load its own plugins", "Run `streambench doctor` to check the installation.")


@cache
def _load_library(path: Path) -> None:
    """A library registers its plugins as it loads, or lists them through `getCreators`, or does both."""
    if not path.is_file():
        raise InputError(f"there is no plugin library at {path}.", "Check the path.")
    trt = load_tensorrt()
    registry = trt.get_plugin_registry()
    creators_before = len(registry.all_creators)
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise InputError(
            f"cannot load the plugin library {path.name}: {error}.",
            f"It must be a shared library, built for this machine and {flavour()} {trt.__version__}.",
        ) from error
    registered_itself = len(registry.all_creators) > creators_before
    if hasattr(library, "getCreators") and registry.load_library(str(path)) is None:
        if not registered_itself:
            raise refusal(
                f"register the plugins of {path.name}",
                "Check that it was built for this TensorRT, and that no other library has the same plugins.",
            )
        take_errors()  # It only objected to getting them twice.
