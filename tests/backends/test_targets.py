"""The scripts of stored failures import the built-in adapters, so those never move."""

from diffharness import registry

RELEASED = {
    "caffe2": "caffe2_backend:Caffe2Adapter",
    "chainer": "chainer_backend:ChainerAdapter",
    "cuda": "cuda_backend:CudaAdapter",
    "inductor": "inductor_backend:InductorAdapter",
    "jax": "jax_backend:JaxAdapter",
    "mnn": "onnx_backends.mnn_engine:MnnAdapter",
    "numpy": "numpy_backend:NumpyAdapter",
    "onnx": "onnx_backends.evaluator:EvaluatorAdapter",
    "onnx-export": "onnx_backends.exported:OnnxExportAdapter",
    "onnxruntime": "onnx_backends.runtime:OnnxRuntimeAdapter",
    "openvino": "openvino_backend.adapter:OpenvinoAdapter",
    "paddle": "paddle_backend.adapter:PaddleAdapter",
    "torchvision": "torchvision_backend:TorchvisionAdapter",
}


def test_every_released_target_is_still_the_backends():
    for name, target in RELEASED.items():
        assert registry.adapter(name).target == f"diffharness_adapters.{target}"
