import numpy as np
import pytest

from bench_lib.errors import InputError, UnsupportedBatchError
from bench_lib.models.feed import Feed
from bench_lib.models.graph import read_signature
from bench_lib.suite.flags import spec_from_flags
from tests.graphs import write_model

LOOKUP = """
lookup (int64[batch, seq] ids, int64[batch, seq] attention_mask) => (float[?, ?] y)
<float[5] table = {1, 2, 3, 4, 5}, int64 two = {2}> {
    same = Identity(ids)
    shifted = Add(same, two)
    y = Gather(table, shifted)
}"""


@pytest.fixture
def feed(tmp_path):
    def make(graph, **flags):
        graph = (
            graph if "=>" in graph else f"g ({graph}) => (float y) {{ y = Constant<value_float = 1.0>() }}"
        )
        path = write_model(tmp_path / "m.onnx", graph)
        return Feed(read_signature(path), spec_from_flags(str(path), **flags))

    return make


def test_an_index_stays_inside_its_table_even_after_an_offset(feed):
    (request,) = feed(LOOKUP).make_inputs(8, 1)
    assert set(np.unique(request["ids"])) == {0, 1, 2}


def test_a_mask_is_ones_and_then_zeros(feed):
    mask = feed(LOOKUP).make_inputs(8, 1)[0]["attention_mask"]
    assert set(np.unique(mask)) == {0, 1}
    assert mask[:, 0].all()
    assert (np.diff(mask) <= 0).all()


def test_requests_differ_from_each_other_and_not_between_calls(feed):
    first, again = (feed("float[N, 4] x").make_inputs(2, 6) for _ in range(2))
    assert len({request["x"].tobytes() for request in first}) == 6
    np.testing.assert_equal(first, again)


@pytest.mark.parametrize(
    ("inputs", "shape", "expected"),
    [
        ("float[batch, channels, height, width] x", [], {"x": (4, 3, 224, 224)}),
        ("float[?, ?, ?, 3] x", [], {"x": (4, 224, 224, 3)}),
        ("float[seq, batch_size, 7] x", [], {"x": (128, 4, 7)}),
        ("float[a, b, 7] x", ["x:5xBx7"], {"x": (5, 4, 7)}),
        ("int32[n, s] x, int32[n, s] mask", ["x:Bx9"], {"x": (4, 9), "mask": (4, 9)}),
        ("int32[?, ?] x, int32[?, ?] mask", ["x:Bx9"], {"x": (4, 9), "mask": (4, 9)}),
        ("float[batch, 2] x, float[3] gains, float bias", [], {"x": (4, 2), "gains": (3,), "bias": ()}),
    ],
)
def test_open_dimensions_get_sizes_that_suit_their_role(feed, inputs, shape, expected):
    assert feed(inputs, shape=shape).shapes(4) == expected


def test_a_default_is_announced_with_the_flag_that_sets_it(feed):
    assert ["--shape ids:Bx128" in note for note in feed(LOOKUP).notes] == [True]
    assert feed(LOOKUP, shape=["ids:Bx16"]).notes == ()


@pytest.mark.parametrize(("inputs", "shape"), [("float[2, 8] x", []), ("float[batch, 8] x", ["x:2x8"])])
def test_a_fixed_batch_is_the_only_one(feed, inputs, shape):
    fixed = feed(inputs, shape=shape, batch="1,4")
    assert fixed.batches == (2,)
    with pytest.raises(UnsupportedBatchError, match="fixed at 2"):
        fixed.make_inputs(4, 1)


def test_weights_listed_as_inputs_are_not_fed(feed):
    graph = "g (float[N, 2] x, float[2] w) => (float[N, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    assert list(feed(graph).make_inputs(1, 1)[0]) == ["x"]


def test_the_suite_pins_values_and_ranges(feed):
    pinned = feed(
        "float[N, 3] x, int32[N, 2] size", values={"size": [480, 640]}, ranges={"x": {"min": 9, "max": 10}}
    )
    (request,) = pinned.make_inputs(2, 1)
    assert request["size"].tolist() == [[480, 640]] * 2
    assert ((request["x"] >= 9) & (request["x"] <= 10)).all()


def test_an_input_that_decides_a_shape_must_be_pinned_and_follows_the_batch(feed):
    graph = "g (float[N, 6] x, int64[3] to) => (float[?, ?, ?] y) { y = Reshape(x, to) }"
    with pytest.raises(InputError, match="cannot be random"):
        feed(graph).make_inputs(1, 1)
    assert feed(graph, values={"to": ["B", 2, 3]}).make_inputs(5, 1)[0]["to"].tolist() == [5, 2, 3]


@pytest.mark.parametrize(
    ("inputs", "flags", "words"),
    [
        ("float[N, 8] images", {"shape": ["image:Bx8"]}, 'Did you mean "images"'),
        ("float[N, 8] x", {"shape": ["x:Bx9"]}, "which is Nx8"),
        ("float[N, w] x", {"shape": ["x:Bx9999999999"]}, "limit of 4 GiB"),
        ("string[N] text", {}, "string tensor"),
        ("seq(float[2]) items", {}, "sequence"),
        ("uint8[N, 2] x", {"ranges": {"x": {"min": 0, "max": 300}}}, "cannot hold"),
        (LOOKUP, {"ranges": {"ids": {"min": 0, "max": 3}}}, "between 0 and 2"),
    ],
)
def test_inputs_that_cannot_be_made_are_refused_at_once(feed, inputs, flags, words):
    with pytest.raises(InputError, match=words):
        feed(inputs, **flags)


def test_files_give_samples_with_or_without_a_batch_axis(feed, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.savez(folder / "a.npz", np.full(5, 0.0))
    np.savez(folder / "b.npz", x=np.arange(1.0, 4.0).repeat(5).reshape(3, 5))
    pool = feed("float[N, width] x", inputs=folder).make_inputs(4, 4)
    assert {(request["x"].shape, request["x"].dtype.name) for request in pool} == {((4, 5), "float32")}
    assert [request["x"][:, 0].tolist() for request in pool] == [
        np.roll(range(4), -n).tolist() for n in range(4)
    ]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": np.zeros((1, 4), int)}, 'no array for input "attention_mask"'),
        ({"ids": np.full((1, 4), 0.5), "attention_mask": np.ones((1, 4))}, "cannot hold"),
        ({"ids": np.full((1, 4), 7), "attention_mask": np.ones((1, 4))}, "between 0 and 2"),
        ({"ids": np.zeros((2, 4)), "attention_mask": np.ones((1, 4))}, "different numbers of samples"),
        ({"ids": np.zeros((1, 2, 4)), "attention_mask": np.ones((1, 4))}, "the model takes"),
        ({"ids": np.array([{}]), "attention_mask": np.ones((1, 4))}, "without Python objects"),
    ],
)
def test_a_file_that_does_not_suit_the_model_is_refused(feed, tmp_path, arrays, words):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=words):
        feed(LOOKUP, inputs=tmp_path / "in.npz")
