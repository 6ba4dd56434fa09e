"""pytest's way to the stand-in GPU, and the rule that tests marked `gpu` need a GPU."""

import functools
import os
import subprocess
import sys
import textwrap

import pytest

from bench_lib.devices.cuda import gpu_present
from tests.standins.build_pycuda import PYCUDA_FOLDER
from tests.standins.gpu import gpu_environment
from tests.standins.native import HERE, has_compilers

_has_gpu = functools.cache(gpu_present)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def compilers():
    if sys.platform != "linux" or not has_compilers():
        pytest.skip("the stand-ins for NVIDIA's libraries need Linux, and a C and a C++ compiler (cc, c++)")


@pytest.fixture(params=["cuda-bindings", pytest.param("pycuda", marks=pytest.mark.slow)])
def cuda_driver(request):
    """Repeats a test for each driver: pass it on as `gpu_env(cuda_driver)`."""
    return request.param


@pytest.fixture(scope="session")
def gpu_env(compilers):
    """`gpu_environment`, skipping where it cannot work: `streambench("doctor", env=gpu_env(nvml=False))`."""

    def environment(driver="cuda-bindings", **knobs):
        if driver == "pycuda" and not PYCUDA_FOLDER.exists():
            pytest.skip("needs pycuda: run `python -m tests.standins.build_pycuda`")
        return gpu_environment(driver, **knobs)

    return environment


def _run_python(arguments, env, status):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=HERE.parents[1], env=os.environ | env, capture_output=True, text=True
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="session")
def run_python():
    """`run_python(code, env, status=0)` runs a script in a new process."""
    return lambda code, env, status=0: _run_python(["-c", textwrap.dedent(code)], env, status)


@pytest.fixture(scope="session")
def run_pytest():
    """`run_pytest(*arguments, env=...)` runs tests in a new process. All must pass, and none may skip.

    Under `gpu_env`, `-m gpu` thus runs on the stand-in the very tests that are meant for real hardware.
    """

    def run(*arguments, env):
        result = _run_python(["-m", "pytest", "-q", "-rs", "-p", "no:cacheprovider", *arguments], env, 0)
        assert "skipped" not in result.stdout.splitlines()[-1], result.stdout

    return run
