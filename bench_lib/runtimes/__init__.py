"""From a model to a workload that runs on a device: TensorRT and ONNX Runtime."""
