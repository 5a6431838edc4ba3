"""The backends that run ONNX models. Only a worker imports their frameworks."""

from diffharness import AdapterSpec, Recipe

# Parallel work comes from running several workers, and idle threads cost at each start.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

ONNXRUNTIME = AdapterSpec(
    f"{__name__}.runtime:OnnxRuntimeAdapter",
    requires=("onnxruntime",),
    install="pip install onnxruntime",
    environment={"ORT_DISABLE_TELEMETRY": "1", **_ONE_THREAD},
    recipe=Recipe("1.32.0", pip=[["onnxruntime=={release}"]]),
)

ONNX = AdapterSpec(
    f"{__name__}.evaluator:EvaluatorAdapter",
    requires=("onnx",),
    install="pip install onnx",
    environment=_ONE_THREAD,
    recipe=Recipe("1.24.0", pip=[["onnx=={release}"]]),
)

MNN = AdapterSpec(
    f"{__name__}.mnn_engine:MnnAdapter",
    requires=("MNN",),
    install="pip install MNN",
    environment=_ONE_THREAD,
    recipe=Recipe("3.6.1", pip=[["MNN=={release}", "numpy"]]),
)
