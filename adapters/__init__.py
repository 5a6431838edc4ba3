"""The built-in backends, and the ops with their reference.

Internal: all is reached through entry points, and no name here is a promise but an adapter's
target, which the scripts of failures import. This module lists the backends and imports none,
since only a worker imports a framework.

- `numpy_backend`, `jax_backend` and `cuda_backend` run kernels of ours. They share no code with
  `reference`, which has the ops and says what is right.
- The other `*_backend` modules, and `onnx_backends`, call a framework's own ops.
- `frameworks` calls an author's function, in whichever framework it is written.
"""

from diffharness import AdapterSpec, Recipe, cache


def _one_thread(*libraries: str) -> dict[str, str]:
    """Parallel work comes from several workers. Idle threads spin, and cost at each start."""
    return {f"{library}_NUM_THREADS": "1" for library in libraries}


NUMPY = AdapterSpec(f"{__name__}.numpy_backend:NumpyAdapter")

TORCHVISION = AdapterSpec(
    f"{__name__}.torchvision_backend:TorchvisionAdapter",
    requires=("torch", "torchvision"),
    install="pip install torch torchvision",
    environment=_one_thread("OMP"),
    takes_any_op=True,
)

INDUCTOR = AdapterSpec(
    f"{__name__}.inductor_backend:InductorAdapter",
    requires=("torch", "torchvision"),
    install="pip install torch torchvision",
    environment={
        **_one_thread("OMP"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(cache.root() / "inductor"),
    },
    takes_any_op=True,
    is_slow=True,
    built_on="torchvision",
)

ONNX_EXPORT = AdapterSpec(
    f"{__name__}.onnx_backends.exported:OnnxExportAdapter",
    requires=("torch", "torchvision", "onnxscript", "onnxruntime"),
    install="pip install torch torchvision onnxscript onnxruntime",
    environment={"ORT_DISABLE_TELEMETRY": "1", **_one_thread("OMP", "OPENBLAS")},
    takes_any_op=True,
    is_slow=True,
    built_on="onnxruntime",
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
        # A program is lowered even if it is in the cache, which is quicker without source lines.
        "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    },
)

CUDA = AdapterSpec(
    f"{__name__}.cuda_backend:CudaAdapter",
    requires=("cuda",),
    install="pip install '.[cuda]' in diffharness's folder",
)

ONNXRUNTIME = AdapterSpec(
    f"{__name__}.onnx_backends.runtime:OnnxRuntimeAdapter",
    requires=("onnxruntime",),
    install="pip install onnxruntime",
    environment={"ORT_DISABLE_TELEMETRY": "1", **_one_thread("OMP", "OPENBLAS")},
    recipe=Recipe("1.32.0", pip=[["onnxruntime=={release}"]]),
)

ONNX = AdapterSpec(
    f"{__name__}.onnx_backends.evaluator:EvaluatorAdapter",
    requires=("onnx",),
    install="pip install onnx",
    environment=_one_thread("OMP", "OPENBLAS"),
    recipe=Recipe("1.24.0", pip=[["onnx=={release}"]]),
)

MNN = AdapterSpec(
    f"{__name__}.onnx_backends.mnn_engine:MnnAdapter",
    requires=("MNN",),
    install="pip install MNN",
    environment=_one_thread("OMP", "OPENBLAS"),
    recipe=Recipe("3.6.1", pip=[["MNN=={release}", "numpy"]]),
)

OPENVINO = AdapterSpec(
    f"{__name__}.openvino_backend.adapter:OpenvinoAdapter",
    requires=("openvino",),
    install="pip install openvino",
)

PADDLE = AdapterSpec(
    f"{__name__}.paddle_backend.adapter:PaddleAdapter",
    requires=("paddle",),
    install="pip install paddlepaddle",
    environment=_one_thread("OMP", "MKL"),
)

CHAINER = AdapterSpec(
    f"{__name__}.chainer_backend:ChainerAdapter",
    requires=("chainer",),
    install="diffharness setup chainer",
    environment=_one_thread("OMP", "OPENBLAS"),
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
    environment=_one_thread("OMP", "MKL", "OPENBLAS"),
    recipe=Recipe(
        "1.10.2",
        python="3.9",
        # Caffe2 reads NumPy scalars with numpy.asscalar, which went in NumPy 1.23.
        conda=("pytorch={release}=cpu*", "numpy<1.23", "protobuf", "future", "six"),
    ),
)
