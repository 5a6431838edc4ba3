"""The `paddle` backend. Only its worker imports the framework."""

from diffharness import AdapterSpec

SPEC = AdapterSpec(
    f"{__name__}.adapter:PaddleAdapter",
    requires=("paddle",),
    install="pip install paddlepaddle",
    environment={"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
)
