from pathlib import Path

import pytest

from bench_lib.errors import InputError, UnsupportedBatchError
from bench_lib.models.signature import ShapeRange
from bench_lib.runtimes.tensorrt.profiles import choose, covering, overall_range
from bench_lib.suite.flags import spec_from_flags

ENGINE = Path("yolo.engine")


def profiles_for(*batches):
    return covering({batch: {"images": (batch, 3, 640, 640)} for batch in batches})


def chosen(profiles, sizes, **flags):
    return choose(profiles, {"images": sizes}, spec_from_flags(str(ENGINE), **flags), ENGINE)


def test_profile_0_takes_every_batch_between_the_ends():
    assert profiles_for(1, 4, 16)[0]["images"] == ShapeRange(
        (1, 3, 640, 640), (16, 3, 640, 640), (16, 3, 640, 640)
    )


@pytest.mark.parametrize(("batch", "tuned_for"), [(1, 1), (2, 4), (4, 4), (5, 16), (16, 16)])
def test_a_batch_runs_in_the_profile_tuned_nearest_to_it(batch, tuned_for):
    profiles = profiles_for(1, 4, 16)
    assert profiles[chosen(profiles, (batch, 3, 640, 640))]["images"].opt[0] == tuned_for


def test_a_batch_above_every_profile_is_told_the_widest_limit_and_the_cure():
    with pytest.raises(UnsupportedBatchError) as error:
        chosen(profiles_for(1, 8), (16, 3, 640, 640), batch="1,16")
    assert str(error.value) == (
        'batch 16 is above the limit of 8 in yolo.engine (input "images", profile 0).\n'
        "Rebuild it with: streambench build yolo.onnx --batch 1,16"
    )


def test_a_batch_below_every_profile_is_unsupported_too():
    with pytest.raises(UnsupportedBatchError, match="batch 1 is below the minimum of 4"):
        chosen(profiles_for(4, 8), (1, 3, 640, 640))


def test_the_batch_is_where_the_shape_flag_puts_it():
    profiles = covering({batch: {"images": (5, batch)} for batch in (1, 2)})
    with pytest.raises(UnsupportedBatchError, match="batch 3 is above"):
        chosen(profiles, (5, 3), shape=["images:5xB"])


@pytest.mark.parametrize(
    ("shape", "message"), [((16, 3, 1280, 640), "on axis 2, 1280 is above"), ((1, 3, 640), "not 1x3x640")]
)
def test_a_wrong_shape_is_bad_input_and_not_a_cell_to_skip(shape, message):
    with pytest.raises(InputError, match=message) as error:
        chosen(profiles_for(1, 8), shape)
    assert not isinstance(error.value, UnsupportedBatchError)


def test_the_overall_range_spans_disjoint_profiles():
    profiles = [{"x": ShapeRange((1,), (2,), (4,))}, {"x": ShapeRange((8,), (8,), (32,))}]
    assert overall_range(profiles, "x") == ShapeRange((1,), (2,), (32,))
