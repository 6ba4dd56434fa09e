import pytest

from bench_lib.devices.cuda.listing import Gpu, list_gpus, pick_gpu
from bench_lib.errors import InputError
from tests.standins.gpu import SECOND_GPU_UUID

GPUS = [Gpu(0, "GPU-ab12-00", "Small"), Gpu(1, "GPU-ab34-00", "Large")]


@pytest.mark.parametrize("choice", [1, "1", " 1", "GPU-ab34-00", "gpu-AB3", "ab34", "MIG-ab34-00"])
def test_a_gpu_is_picked_by_its_index_or_enough_of_its_uuid(choice):
    assert pick_gpu(GPUS, choice) == GPUS[1]


@pytest.mark.parametrize(
    ("choice", "cause"), [("2", "no"), (-1, "no"), ("", "no"), ("0,1", "no"), ("GPU-ab", "more than one")]
)
def test_any_other_choice_gets_the_list(choice, cause):
    with pytest.raises(InputError, match=rf"(?s)^{cause} GPU is .*1  GPU-ab34-00  Large"):
        pick_gpu(GPUS, choice)


def test_an_index_counts_within_cuda_visible_devices(gpu_env, monkeypatch):
    for name, value in (gpu_env(names=("Small", "Large")) | {"CUDA_VISIBLE_DEVICES": "1"}).items():
        monkeypatch.setenv(name, value)
    (gpu,) = list_gpus()
    assert (gpu, gpu.alone()) == (Gpu(0, SECOND_GPU_UUID, "Large"), {"CUDA_VISIBLE_DEVICES": "1"})
