"""Real nights: ONNX Runtime on this machine's CPU, through asv, to the page."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.report.reading import visible_text

pytestmark = pytest.mark.slow

SUITE = """
batch = [32]
streams = [1]
duration_s = 0.3
runtime = "onnxruntime"
verify = false

[models.net]
source = "net.onnx"
"""


def save_net(path, layers):
    weights = numpy_helper.from_array(np.eye(256, dtype=np.float32) + np.float32(1e-3), "w")
    nodes = []
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"x{layer}", "w"], [f"product{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"product{layer}"], [f"x{layer + 1}"]))
    ends = [[helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", 256])] for n in (0, layers)]
    graph = helper.make_graph(nodes, "net", *ends, [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def test_a_slower_file_fails_the_night_and_is_named_until_someone_accepts_it(tmp_path, streambench):
    (tmp_path / "bench.toml").write_text(SUITE)
    save_net(tmp_path / "net.onnx", layers=4)
    assert "Too little history" in streambench("bench").stdout
    for _ in range(5):
        streambench("bench")

    save_net(tmp_path / "net.onnx", layers=200)  # So much more work that no load on the machine can hide it.
    terminal = streambench("bench", status=1).stdout
    slow_run = max(tmp_path.glob("reports/runs/*"))
    for said in (terminal, visible_text(tmp_path / "reports/index.html")):
        assert "1 regression" in said
        assert "model file of net" in said
    assert f"since run {slow_run.name}" in terminal
    assert f"First seen in run {slow_run.name}" in visible_text(tmp_path / "reports/index.html")

    (recheck,) = json.loads((slow_run / "rechecks.json").read_text())
    (pooled,) = json.loads((slow_run / "cells.json").read_text())
    for total in ("requests", "rounds", "measured_s"):
        assert recheck["first"][total] + recheck["again"][total] == pytest.approx(pooled[total])

    alerts = streambench("bench", "--json", status=1).json["verdict"]["alerts"]
    assert (alerts[0]["status"], alerts[0]["run"]) == ("failing", slow_run.name)
    streambench("accept", "--reason", "a deeper net")
    assert "a deeper net" in streambench("bench").stdout
