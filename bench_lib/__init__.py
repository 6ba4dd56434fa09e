"""Speed and correctness of TensorRT engines, at every batch size and stream count."""
