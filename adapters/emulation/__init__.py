"""`diffharness.cuda.emulate` for torch: its CPU as a GPU, on which each kernel is checked.

`context` opens all the parts. `device` makes Python code see a GPU, and `dispatcher` poisons empty
tensors and leads ops to their CUDA kernels. `extensions` takes over torch's loader, for which
`build` compiles the sources against `include/` and `headers`. Triton kernels run in
`triton_kernels`, beside this package.
"""
