"""A strict TensorRT, in the flavours 10, 11 and RTX, for any process under `gpu_environment`.

    streambench("run", "builtin:resnet", env=with_tensorrt(gpu_env(), "11", fault="crash", fault_batch=4))

Its engines compute their ONNX graph with ONNX Runtime, asynchronously, on the stand-in driver's streams.
knobs.py lists what a test can ask for.
tests/runtimes/tensorrt/test_bindings.py holds it to the real bindings.
"""

import json
import os
from pathlib import Path

from tests.standins.tensorrt_runtime.knobs import FLAVOUR_VARIABLE, KNOBS_VARIABLE, VERSIONS, Knobs

FLAVOURS = tuple(VERSIONS)


def with_tensorrt(gpu_environment, flavour="11", **knobs):
    """That environment, in which `import tensorrt` (or `tensorrt_rtx`, for "rtx") gives the stand-in."""
    Knobs(**knobs)  # A misspelt one fails here, and not in the child.
    choice = "rtx" if flavour == "rtx" else "tensorrt"
    site = Path(__file__).with_name("site") / choice
    return gpu_environment | {
        FLAVOUR_VARIABLE: flavour,
        KNOBS_VARIABLE: json.dumps(knobs),
        "STREAMBENCH_TENSORRT": choice,
        "PYTHONPATH": f"{site}{os.pathsep}{gpu_environment['PYTHONPATH']}",
    }
