"""The built-in backends. Only a worker imports their frameworks."""

from diffharness import AdapterSpec

NUMPY = AdapterSpec(f"{__name__}.numpy_backend:NumpyAdapter")

TORCHVISION = AdapterSpec(
    f"{__name__}.torchvision_backend:TorchvisionAdapter",
    requires=("torch", "torchvision"),
    install="pip install torch torchvision",
    # Parallel work comes from running several workers; idle OpenMP threads would spin.
    environment={"OMP_NUM_THREADS": "1"},
)

JAX = AdapterSpec(
    f"{__name__}.jax_backend:JaxAdapter",
    requires=("jax", "jaxlib"),
    install="pip install jax",
    # Several workers share one GPU, and JAX would take most of it at the first call.
    environment={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
)

CUDA = AdapterSpec(
    f"{__name__}.cuda_backend:CudaAdapter",
    requires=("cuda",),
    install="pip install '.[cuda]' in diffharness's folder",
)
