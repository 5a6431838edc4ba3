"""The op of `compare`: a reference at one point, beside the function under test."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from .. import registry, strides
from ..adapter import Call
from ..bounds.arithmetic import TF32_KINDS
from ..bounds.oracle import Passes
from ..declared.oracle_op import OracleOp, Side
from ..dtypes import Array
from ..errors import InvalidInput
from ..spec import shapes
from ..spec.case import Case
from ..spec.form import Form
from ..spec.op import Result, Step


class FunctionOp(OracleOp):
    def __init__(
        self,
        form: Form,
        own: Side,
        reference: Side | None,
        objects: Mapping[str, Any],
        allow: Collection[str],
    ) -> None:
        """`own` is the function under test. Without a `reference`, it is its own."""
        super().__init__(form, reference or own, objects, own.framework)
        self.own, framework = own, registry.framework(own.framework)
        self.tf32 = TF32_KINDS if "tf32" in allow else framework.tf32(own.device)
        self.steps = [Step(self._fewer_rows)]

    def own_passes(self, call: Call) -> Passes | None:
        return None if self.own is self.side else self.passes(self.own, call.arguments)

    def described(self, call: Call, results: Sequence[Array], is_native: bool) -> list[Result]:
        pairs = zip(self.dtypes.items(), results, strict=True)
        return [Result(name, each.shape, dtype) for (name, dtype), each in pairs]

    def _fewer_rows(self, case: Case) -> Iterator[Case]:
        """A kernel may need its inner sizes, so only the first input's leading axis is cut, and
        with it each other leading axis of that length."""
        first = next(iter(case.call.inputs.values()))
        rows = len(first) if first.ndim > 1 + (self.inputs[0] in self.complex) else 0
        for part in (slice(rows // 2), slice(rows // 2, None)) if rows > 1 else ():
            cut = {
                name: strides.like(x[part], x)
                for name, x in case.call.inputs.items()
                if x.shape[:1] == (rows,) and name not in self.parameters
            }
            smaller = case.changed(**cut)
            try:
                wanted = shapes.upstream(self, self.outputs(smaller.call))
            except InvalidInput:
                return
            grads = [
                shapes.resized(
                    g[part] if g.shape[:1] == (rows,) != each.shape[:1] else g, each.shape
                )
                for g, each in zip(case.grad_outputs or (), wanted, strict=False)
            ]
            yield smaller.changed(grad_outputs=grads or None)
