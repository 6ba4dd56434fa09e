from contextlib import closing

import numpy as np
import onnxruntime as ort
import pytest

import bench_lib
from bench_lib.checks.golden import record_golden
from bench_lib.errors import EngineError, UnsupportedBatchError
from tests.graphs import write_model
from tests.workloads import findings_of, setup_of

GRAPHS = {
    "sized by the data": """g (float[N, 9] x) => (int64[2, ?] hits, float[N, 9] y) <float cut = {0.7}> {
        over = Greater(x, cut)
        hits = NonZero(over)
        y = Neg(x) }""",
    "a scalar, a copy of the input and an empty output": """
        g (float[N, 4] x) => (float top, float[N, 4] y, float[N, 0] none)
        <int64[1] zero = {0}, int64[1] one = {1}> {
        top = ReduceMax<keepdims = 0>(x)
        y = Identity(x)
        none = Slice(x, zero, zero, one) }""",
    "halves and booleans": """
        g (float16[N, 8] x, bool[N, 8] keep) => (float16[N, 8] y, bool[N, 8] z) {
        y = Where(keep, x, x)
        z = Not(keep) }""",
    "an output of another size than ONNX infers": """
        g (float[N, 1, 5] x) => (float[N, 1, L] y) {
        y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }""",
}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", GRAPHS)
def test_bound_buffers_give_what_a_plain_session_gives(host, tmp_path, name, threads):
    path = write_model(tmp_path / "m.onnx", GRAPHS[name])
    session = ort.InferenceSession(path)
    with closing(bench_lib.open_model(host, path, cpu_threads=threads)) as model:
        with setup_of(host, model, batch=3) as setup:
            for request, answer in zip(setup.pool, record_golden(setup).answers, strict=True):
                np.testing.assert_equal(list(answer.values()), session.run(None, request))
        assert findings_of(host, model) == []


def test_a_reshape_that_fixes_the_batch_is_named(host, tmp_path):
    graph = "g (float[N, 2, 3] x) => (float[1, 6] y) <int64[2] to = {1, 6}> { y = Reshape(x, to) }"
    model = bench_lib.open_model(host, write_model(tmp_path / "m.onnx", graph))
    assert model.layout(model.make_inputs(1, 2)).outputs[0].shape == (1, 6)
    with pytest.raises(UnsupportedBatchError, match="Reshape_0"):
        model.layout(model.make_inputs(4, 2))


def test_an_unknown_operator_is_named(host, tmp_path):
    path = write_model(tmp_path / "m.onnx", "g (float[N, 2] x) => (float[N, 2] y) { y = YoloLayer_TRT(x) }")
    with pytest.raises(EngineError, match="YoloLayer_TRT"):
        bench_lib.open_model(host, path)
