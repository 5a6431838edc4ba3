"""One entry of OpInfo as an op. Its samples differ in form, so each call describes its own."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import warnings
from collections.abc import Sequence

import numpy as np
import torch

from diffharness import Call, dtypes
from diffharness.declared.declared_op import DeclaredOp
from diffharness.declared.oracle_op import Side
from diffharness.errors import UsageError, stop_if_out_of_memory
from diffharness.spec import shapes
from diffharness.spec.case import Case, arrays_of
from diffharness.spec.declaration import Declaration
from diffharness.spec.form import Form
from diffharness.spec.matrix import Axis, Family, NoCase, Row

from ..frameworks.with_torch import Torch
from . import call_text
from .entries import Entry, is_random

_DTYPES = ("float32", "bfloat16", "float16", "float64")

#: How many of an entry's samples the quick tier has. The other tiers have all.
_QUICK = 4


class EntryOp(Declaration):
    """Its calls have the inputs x0, x1 and so on. The argument `call` says where those stand among
    the sample's other values, and `wrt` names the ones that have a gradient."""

    framework = "torch"

    def __init__(self, entry: Entry) -> None:
        self._entry, self.reference = entry, entry.function
        self.name = "torch_" + re.sub(r"\W", "_", entry.name)
        module = entry.name.removeprefix("nn.").partition(".")[0]
        is_module = module in ("functional", "linalg", "special", "fft", "masked")
        self.category = module if is_module else "torch"

    @functools.cached_property
    def op(self) -> DeclaredOp:
        """That of its first sample."""
        for family in self.families("full"):
            for number in family.axes[1].values:
                with contextlib.suppress(NoCase):
                    return family.build({**family.defaults, "sample": number}, 0).op
        raise UsageError(f"OpInfo has no sample of {self._entry.name} that can be judged.")

    @property
    def outline(self) -> Form:
        return Form(self.name, [], {}, [], ["call", "wrt"])

    def op_for(self, call: Call) -> DeclaredOp:
        names = list(call.inputs)
        function = call_text.closed(self.reference, call.arguments["call"], names)
        form = dataclasses.replace(self.outline, args=names, inputs=names)
        form.wrt = [name for name in names if name in call.arguments["wrt"]]
        return DeclaredOp(form, Side("torch", function), call, [], self)

    def families(self, tier: str) -> Sequence[Family]:
        if not self._count:
            return []
        count = min(self._count, _QUICK) if tier == "quick" else self._count
        numbers = np.linspace(0, self._count - 1, count).round().astype(int)
        axes = [
            Axis("dtype", self._dtypes, reshapes=True),
            Axis("sample", list(map(str, numbers)), shown=True),
        ]
        interactions = [["dtype", "sample"]]
        return [Family(self.name, "samples", axes, self._make, interactions=interactions, batch=10)]

    @functools.cached_property
    def _dtypes(self) -> list[str]:
        return list(filter(self._entry.takes, _DTYPES))

    @functools.cached_property
    def _count(self) -> int:
        with warnings.catch_warnings(action="ignore"):
            return self._entry.count(self._dtypes[0]) if self._dtypes else 0

    def _make(self, row: Row, rng: np.random.Generator) -> Case:
        with warnings.catch_warnings(action="ignore"):
            call = self._call(row["dtype"], int(row["sample"]), int(rng.integers(2**31)))
            try:
                op = self.op_for(call)
                results = dict(zip(op.dtypes, op.run(call), strict=True))
            except UsageError as error:  # it returns no array, or one that is too large
                raise NoCase from error
            kinds = {dtypes.name_of(each.dtype) for each in results.values()}
            if op.dtype_of(call) != row["dtype"] or not kinds <= {*dtypes.STORED}:
                raise NoCase
            grads = []
            for each in shapes.upstream(op, op.outputs(call)):
                usable = np.isfinite(dtypes.plain(results[each.name.removeprefix("grad_")]))
                grad = np.where(usable, rng.standard_normal(each.shape), 0)
                grads.append(grad.astype(dtypes.by_name(each.dtype)))
            case = Case("", call, row["dtype"], grads or None, op=op)
            return case if _has_gradient(op, case) else case.up_to("forward")

    def _call(self, dtype: str, number: int, seed: int) -> Call:
        """Of a sample that is data, has dense real tensors, and gives the same result each time."""
        if (sample := self._entry.sample(dtype, number, seed)) is None:
            raise NoCase
        try:
            text, tensors = call_text.write(*sample)
            function = call_text.closed(self.reference, text, list(tensors))
            is_plain = all(x.layout == torch.strided for x in tensors.values())
            is_plain &= all(
                str(x.dtype)[len("torch.") :] in dtypes.STORED for x in tensors.values()
            )
            is_usable = tensors and is_plain and not is_random(function, list(tensors.values()))
        except Exception as error:  # or it reads its input's storage outside that input
            stop_if_out_of_memory(error)
            raise NoCase from error
        if not is_usable:
            raise NoCase
        inputs = {name: given.values for name, x in tensors.items() if (given := Torch().read(x))}
        wrt = tuple(name for name, x in tensors.items() if x.requires_grad)
        return Call(self.name, inputs, {"call": text, "wrt": wrt}, "plain")


def _has_gradient(op: DeclaredOp, case: Case) -> bool:
    """torch refuses some upstream gradients, such as one that depends on an eigenvector's phase."""
    backward = op.passes(op.side, case.call.arguments).backward
    if not case.grad_outputs or backward is None:
        return False
    try:
        backward.first_working(arrays_of(case))
    except Exception as error:
        stop_if_out_of_memory(error)
        return False
    return True
