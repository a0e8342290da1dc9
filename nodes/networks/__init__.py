"""Networks that run through ONNX Runtime."""
