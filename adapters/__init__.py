"""The built-in backends. Only a worker imports their frameworks."""

from diffharness import AdapterSpec, Recipe, cache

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

CHAINER = AdapterSpec(
    f"{__name__}.chainer_backend:ChainerAdapter",
    requires=("chainer",),
    install="diffharness setup chainer",
    environment={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    recipe=Recipe(
        "7.8.1",
        # Chainer needs distutils, pkg_resources, and numpy.float, which went in NumPy 1.24.
        python="3.11",
        pip=(
            (
                *("setuptools==65.5.0", "wheel", "numpy==1.23.5"),
                *("six", "filelock", "protobuf", "typing_extensions"),
            ),
            ("--no-build-isolation", "--no-deps", "chainer=={release}"),
        ),
    ),
)

CAFFE2 = AdapterSpec(
    f"{__name__}.caffe2_backend:Caffe2Adapter",
    requires=("caffe2",),
    install="diffharness setup caffe2",
    environment={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    recipe=Recipe(
        "1.10.2",
        python="3.9",
        # Caffe2 reads NumPy scalars with numpy.asscalar, which went in NumPy 1.23.
        conda=("pytorch={release}=cpu*", "numpy<1.23", "protobuf", "future", "six"),
    ),
)
