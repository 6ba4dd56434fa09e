import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import settings

from bench_lib.devices.host import HostDevice

pytest_plugins = ["tests.standins.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps built-in models and engines out of the developer's own cache."""
    os.environ["STREAMBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def host():
    with closing(HostDevice()) as device:
        yield device


def refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


@pytest.fixture
def streambench(tmp_path):
    """Runs the command as a user would, in `tmp_path`. With `--json`, the result has `.json`."""

    def run(*arguments, status=0, env=None, cwd=tmp_path):
        command = [sys.executable, "-m", "bench_lib", *map(str, arguments)]
        result = subprocess.run(
            command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert "This is a bug" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        if "--json" in arguments and result.stdout:
            result.json = json.loads(result.stdout, parse_constant=refuse_constant)
        return result

    return run
