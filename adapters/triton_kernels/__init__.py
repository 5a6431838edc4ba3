"""Triton kernels under Triton's interpreter, with every access checked.

`hooks` leads each launch here. `launch` runs a kernel's programs one after another, as the Python
that `functions` makes of it. Their arithmetic is in `builder`, `reductions` and `libdevice`, where
the interpreter's own differs from a GPU's, and all their loads and stores go through `memory`.
`autotune` launches each configuration.
"""
