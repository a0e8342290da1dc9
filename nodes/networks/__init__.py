"""Networks that run through ONNX Runtime."""

TITLE = "Your own networks"
