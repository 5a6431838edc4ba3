"""The built-in backends. Only a worker imports their frameworks."""

from diffharness import AdapterSpec, cache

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
    environment={
        # Several workers share one GPU, and JAX would take most of it at the first call.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        # What one worker compiles serves the others, and later runs.
        "JAX_COMPILATION_CACHE_DIR": str(cache.root() / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    },
)

CUDA = AdapterSpec(
    f"{__name__}.cuda_backend:CudaAdapter",
    requires=("cuda",),
    install="pip install '.[cuda]' in diffharness's folder",
)
