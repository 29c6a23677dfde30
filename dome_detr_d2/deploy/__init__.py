"""Folding, ONNX export, int8 and the runtimes."""
