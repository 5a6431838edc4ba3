"""The `paddle` backend: PaddlePaddle's Python API in dynamic mode, differentiated by `paddle.grad`.

`support` has what it claims, and `adapter` the calls.
"""
