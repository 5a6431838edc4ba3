"""What the JAX backend supports, and the calls into it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import jax
import jaxlib.version

from diffharness import Call, Support
from diffharness.dtypes import FLOATS, Array

from . import catalogue, index
from .ops import OPS, run
from .programs import Programs

_REJECTS = ("roi_width", "float_size", "zero_size", "batch_index")


class JaxAdapter:
    def __init__(self) -> None:
        self._programs = {"cpu": Programs(jax.devices("cpu")[0])}
        self._absent: dict[str, str] = {}
        try:
            self._programs["cuda"] = Programs(jax.devices("cuda")[0])
        except RuntimeError as error:
            self._absent["cuda"] = (
                f"JAX needs an NVIDIA GPU, and its plugin (pip install 'jax[cuda13]'): {error}"
            )

    def versions(self) -> Mapping[str, str]:
        return {"jax": jax.__version__, "jaxlib": jaxlib.version.__version__}

    def supports(self) -> Mapping[str, Mapping[str, Support]]:
        ops = {
            name: Support(
                dtypes=FLOATS,
                layouts=("batched", "unbatched"),
                features=("float32_rois",),
                rejects=(*_REJECTS, "channels") if op.position_sensitive else _REJECTS,
            )
            for name, op in OPS.items()
        }
        ops |= {**index.SUPPORTS, **catalogue.SUPPORTS}
        return dict.fromkeys(self._programs, ops)

    def absent_devices(self) -> Mapping[str, str]:
        return self._absent

    def forward(self, call: Call, device: str) -> Sequence[Array]:
        return self._run(call, None, device)

    def backward(self, call: Call, grad_outputs: Sequence[Array], device: str) -> Sequence[Array]:
        return self._run(call, grad_outputs, device)

    def _run(
        self, call: Call, grad_outputs: Sequence[Array] | None, device: str
    ) -> Sequence[Array]:
        programs = self._programs[device]
        programs.tidy()
        if call.op in catalogue.SUPPORTS:
            return catalogue.run(programs, call, grad_outputs, device)
        grad_y = grad_outputs[0] if grad_outputs else None
        with jax.default_device(programs.device):
            if call.op in index.SUPPORTS:
                return index.run(programs, call, grad_y)
            x, rois = call.inputs["x"], call.inputs["rois"]
            return [run(programs, OPS[call.op], x, rois, grad_y, **call.arguments)]
