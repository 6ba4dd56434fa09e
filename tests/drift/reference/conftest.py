from contextlib import closing

import pytest

from bench_lib.drift.reference.localise import LOCALISED_KINDS
from bench_lib.jobs.station import Station
from bench_lib.jobs.target import find_target
from bench_lib.suite.flags import spec_from_flags
from tests.graphs import write_model


@pytest.fixture
def model(tmp_path):
    def write(graph, opset=17, name=None):
        return write_model(tmp_path / f"{name or len(list(tmp_path.iterdir()))}.onnx", f"g {graph}", opset)

    return write


@pytest.fixture
def compare():
    """One comparison of `check`, in this process."""

    def findings(source, step="comparing with the reference", **flags):
        is_workload = callable(source)
        spec = spec_from_flags("workload" if is_workload else str(source), **flags)
        with closing(Station("onnxruntime")) as station:
            batch = station.load(
                spec, source if is_workload else find_target(spec, "onnxruntime", None).origin
            ).batches[-1]
            return [
                station.localise(batch, found) if found.fails and found.kind in LOCALISED_KINDS else found
                for found in station.compare(batch, step)
            ]

    return findings
