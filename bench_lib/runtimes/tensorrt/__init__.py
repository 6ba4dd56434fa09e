"""TensorRT 10, 11 and RTX: from an ONNX or plan file to an engine that lanes can run."""

from bench_lib.runtimes.tensorrt.engine import TensorRTEngine
from bench_lib.runtimes.tensorrt.loading import open_engine

__all__ = ["TensorRTEngine", "open_engine"]
