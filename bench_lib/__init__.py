"""Speed and correctness of TensorRT engines, at every batch size and stream count.

The names here are the whole public interface. Each is imported on first use, so that the command starts quickly.
"""

from importlib import import_module
from typing import Any

_NAMES_BY_MODULE = {
    "api": ("run", "check", "open_model", "Outcome"),
    "store.frames": ("load",),
    "errors": ("StreambenchError",),
    "devices.protocol": ("Device", "Stream", "Span", "Kernel"),
    "runtimes.protocol": ("Workload", "Context", "Layout", "Bindings"),
    "suite.spec": ("Detections",),
    "tensors": ("Tensor",),
}
_MODULE_BY_NAME = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
