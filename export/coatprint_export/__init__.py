"""Compiles training runs and ONNX files into a verified bundle."""
