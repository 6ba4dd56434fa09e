"""The CPU as a device: real work and real timings, under CUDA's ordering rules."""

from bench_lib.devices.host.device import HostDevice
from bench_lib.devices.host.memory import view
from bench_lib.devices.host.stream import HostStream

__all__ = ["HostDevice", "HostStream", "view"]
