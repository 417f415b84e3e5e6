"""A model in other forms: SQL, ONNX, effect curves and plots."""
