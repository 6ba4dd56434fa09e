import subprocess
from contextlib import ExitStack, closing

import pytest

from bench_lib.devices.cuda import CudaDevice
from bench_lib.models.files import find_model
from bench_lib.runtimes.model import ModelWorkload
from bench_lib.suite.flags import spec_from_flags
from tests.runtimes.tensorrt import graphs


@pytest.fixture(scope="module")
def cuda():
    with closing(CudaDevice()) as device:
        yield device


@pytest.fixture
def model(tmp_path):
    return lambda graph, **knobs: graphs.save(tmp_path / "model.onnx", graph, **knobs)


@pytest.fixture
def open_model(cuda):
    """Opens a model on the GPU as `run` does, until the test ends."""
    with ExitStack() as cleanup:

        def open_workload(source, **flags):
            spec = spec_from_flags(str(source), **flags)
            return cleanup.enter_context(closing(ModelWorkload(cuda, find_model(spec.source), spec)))

        yield open_workload


@pytest.fixture
def library(tmp_path, compilers):
    def compile_library(source):
        path = tmp_path / "libplugin.so"
        subprocess.run(
            ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=source, text=True, check=True
        )
        return path

    return compile_library
