"""Pretrained networks, and the engines (ONNX Runtime or torch) that run them."""
