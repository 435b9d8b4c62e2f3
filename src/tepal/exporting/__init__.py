"""Export a model as one ONNX file, or as a static web app."""
