"""The `openvino` backend. Only its worker imports the framework."""

from diffharness import AdapterSpec

SPEC = AdapterSpec(
    f"{__name__}.adapter:OpenvinoAdapter",
    requires=("openvino",),
    install="pip install openvino",
)
