"""All that speaks ONNX. A call becomes one node (`nodes`), and the node a model's bytes (`proto`).

Three backends run that model: `runtime`, `evaluator` and `mnn_engine`. `exporter` writes it out as
a test case. `node_cases` goes the other way, from ONNX's own test cases to calls.
"""
