"""Export of a distilled model as an ONNX graph, from the raw columns to the label."""
