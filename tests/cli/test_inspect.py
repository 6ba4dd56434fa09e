import json
import struct

import numpy as np
import onnx
import pytest

from tests.runtimes.tensorrt import graphs

PLAN_OF_10_3 = b"ftrt" + bytes(20) + bytes([10, 3, 0, 30]) + bytes(100)


@pytest.fixture(autouse=True)
def no_tensorrt(tmp_path, monkeypatch):
    for name in ("tensorrt", "tensorrt_rtx"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('inspect must not import TensorRT')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def test_an_onnx_file_is_described_whatever_it_is_called(streambench, tmp_path):
    graph = "(float[batch,4] x, float[4] w) => (float[batch,?] y) { a = Mul(x, w) b = Mul(a, w) y = Relu(b) }"
    model = onnx.load(graphs.save(tmp_path / "model.onnx", graph))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    model.producer_name, model.producer_version = "pytorch", "2.9"
    (tmp_path / "model.engine").write_bytes(model.SerializeToString())
    facts = streambench("inspect", "model.engine", "--json").json
    assert (facts["format"], facts["opset"], facts["producer"]) == ("onnx", 21, "pytorch 2.9")
    assert facts["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 4]}]
    assert facts["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", None]}]
    assert (facts["operators"], facts["parameters"]) == ({"Mul": 2, "Relu": 1}, 4)


def test_a_model_that_no_engine_could_run_is_still_described_and_its_names_stay_text(streambench, tmp_path):
    graph = "(string[n] text) => (seq(string[n]) parts) { parts = SequenceConstruct(text) }"
    model = onnx.load(graphs.save(tmp_path / "model.onnx", graph))
    model.graph.input[0].name = "[red]\x1b[2J"
    onnx.save(model, tmp_path / "model.onnx")
    shown = streambench("inspect", "model.onnx").stdout
    assert r"[red]\x1b[2J: string[n]" in shown
    assert "parts: sequence" in shown


def test_an_ultralytics_engine_shows_its_version_and_metadata(streambench, tmp_path):
    header = json.dumps({"task": "detect", "imgsz": [640, 640]}).encode()
    (tmp_path / "yolo.engine").write_bytes(struct.pack("<I", len(header)) + header + PLAN_OF_10_3)
    facts = streambench("inspect", "yolo.engine", "--json").json
    assert (facts["format"], facts["flavour"], facts["version"]) == ("engine", "TensorRT", "10.3.0.30")
    assert facts["metadata"] == {"task": "detect", "imgsz": [640, 640]}
    assert "task: detect" in streambench("inspect", "yolo.engine").stdout


def test_a_head_of_an_unknown_revision_gives_no_version(streambench, tmp_path):
    (tmp_path / "model.engine").write_bytes(b"ftrt\x01" + PLAN_OF_10_3[5:])
    assert streambench("inspect", "model.engine", "--json").json["version"] is None


@pytest.mark.parametrize(
    "content", [b"ftrt", b"vtrt" + bytes(12) + struct.pack("<Q4B", 5000, 1, 7, 1, 116) + bytes(100)]
)
def test_an_engine_that_was_cut_short_is_refused(streambench, tmp_path, content):
    (tmp_path / "model.engine").write_bytes(content)
    assert "cut short" in streambench("inspect", "model.engine", status=2).stderr
