"""The `openvino` backend: one-op models, built from OpenVINO's opset and compiled for the CPU.

`support` has what it claims, and `adapter` the calls. Names such as ROIAlign-9 are pages of
OpenVINO's operation specifications.
"""
