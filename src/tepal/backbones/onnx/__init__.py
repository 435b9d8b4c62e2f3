"""Build and run ONNX graphs. Nothing in this package imports torch."""
