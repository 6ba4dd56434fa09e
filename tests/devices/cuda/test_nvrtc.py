"""The real compilers, with no driver."""

import shutil
import subprocess
from importlib import resources

import pytest

from bench_lib.devices.cuda import nvrtc
from tests.devices.sample_kernels import SOURCE
from tests.standins.cubins import architecture_of


def test_a_cubin_is_cached_by_source_and_architecture(monkeypatch):
    turing, hopper = nvrtc.compile_cubin(SOURCE, (7, 5)), nvrtc.compile_cubin(SOURCE, (9, 0))
    assert (architecture_of(turing), architecture_of(hopper)) == (75, 90)
    monkeypatch.setattr(nvrtc, "_compile", lambda source, architecture: b"compiled again")
    assert nvrtc.compile_cubin(SOURCE, (7, 5)) == turing
    assert nvrtc.compile_cubin(f"{SOURCE}\n", (7, 5)) == b"compiled again"


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs the CUDA toolkit's ptxas")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_the_gate_assembles(tmp_path, architecture):
    ptx = resources.files("bench_lib.devices.cuda") / "gate.ptx"
    subprocess.run(["ptxas", "-Werror", f"-arch={architecture}", ptx, "-o", tmp_path / "gate"], check=True)
    assert b".text.gate" in (tmp_path / "gate").read_bytes()
