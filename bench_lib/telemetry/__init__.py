"""What the GPU and the host were doing, from NVML and psutil. Nothing here raises, or starts CUDA."""

from bench_lib.telemetry.nvml import describe_gpu
from bench_lib.telemetry.sampler import Sampler

__all__ = ["Sampler", "describe_gpu"]
