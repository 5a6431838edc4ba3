"""`repro.py`: a failure as a script that needs only NumPy, the framework and the function.

It asserts nothing but what holds for every right result, so it passes once the fault is repaired.
Text from outside enters it only through `repr`, or as an identifier.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import codec, dtypes, location, registry, strides, variants, words
from ..bounds import Claim
from ..dtypes import Array
from ..engine.backend import Earlier, Origin
from ..engine.evidence import Evidence, Judgement
from ..engine.judge import INCONSISTENT
from ..engine.loop import Judged
from ..precision import Precision
from ..spec import shapes
from ..spec.case import Case, arrays_of
from ..spec.form import Form
from ..spec.op import INDEX, Op, Result
from . import literals, repro_form

#: How many of the worst elements are searched for a claim that the result breaks.
_SEARCHED = 16


@dataclass(frozen=True)
class _Dialect:
    """Templates of a framework's source."""

    setup: str
    kind: str
    dtype: str
    array: str
    strided: str
    to_numpy: str
    gradient: str = ""
    tracked: str = ""


_NUMPY = _Dialect(
    setup="",
    kind="np.ndarray",
    dtype="np.{}",
    array="np.array({values}, {dtype})",
    strided="np.ndarray({shape}, {dtype}, {base}, {byte_offset}, {byte_strides})",
    to_numpy="np.array({}, np.float64)",
)
_DIALECTS = {
    "torch": _Dialect(
        setup="import torch",
        kind="torch.Tensor",
        dtype="torch.{}",
        array="torch.tensor({values}, dtype={dtype}{device})",
        strided="{base}.as_strided({shape}, {strides}, {offset})",
        to_numpy="{}.detach().double().cpu().numpy().copy()",
        gradient="{tracked}\n"
        "live = [pair for pair in zip([{floats}], [{grads}]) if pair[0].requires_grad]\n"
        'assert live, "no result has a gradient"\n'
        "outputs, grad_outputs = zip(*live)\n"
        "[{results}] = torch.autograd.grad(outputs, [{x}], grad_outputs, materialize_grads=True)",
        tracked="[{x}] = [each.requires_grad_() for each in [{x}]]\n{y} = {call}",
    ),
    "jax": _Dialect(
        setup="import jax\nimport jax.numpy as jnp",
        kind="jax.Array",
        dtype="jnp.{}",
        array="jnp.array({values}, {dtype})",
        strided="",
        to_numpy="np.array({}, np.float64)",
        gradient="def differentiated({x}):\n    {y} = {call}\n    return [{floats}]\n\n"
        "outputs, pull_back = jax.vjp(differentiated, {x})\n"
        "[{results}] = pull_back([g.astype(y.dtype) for g, y in zip([{grads}], outputs)])",
        tracked="({y}), _ = jax.vjp(lambda {x}: {call}, {x})",
    ),
}


def script(shown: Judged, earlier: Sequence[Earlier]) -> str:
    case = shown.backend.fit(shown.case.up_to(shown.check), shown.device)
    origin = shown.backend.origin(case.call.op)
    op = registry.op_of(case)
    outputs = op.output_names
    if case.invalid is None:
        conventions = shown.backend.conventions(op, shown.device)
        outputs = [result.name for result in shapes.outputs(op, case.call, conventions)]
    writer = _Writer(origin, shown.device, outputs)
    preamble = shown.backend.executor.preamble() if origin.framework == "adapter" else []
    blocks = [[*preamble, *writer.loading(case)]]
    for before, device in earlier:
        lines = ["# An earlier call, without which the failure does not show."]
        made = shown.backend.fit(before, device)
        names = writer.outputs if before.call.op == op.name else None
        other = _Writer(origin, device, names or registry.op_of(before).output_names)
        blocks.append([*lines, *other.inputs(made), *other.call(made)])
    blocks += [list(writer.inputs(case)), list(writer.test(case, shown))]
    body = "\n\n".join("\n".join(block) for block in blocks)
    setup = [*literals.imports(body), *filter(None, [writer.dialect.setup])]
    setup += writer.settings(case, shown.judgement)
    versions = words.versions(shown.backend.versions)
    title = f"{shown.finding} ({versions}). Exits 0 once that is repaired."
    return "\n".join([f"# {title!r}".replace("'", ""), *setup, "", body, ""])


class _Writer:
    def __init__(self, origin: Origin, device: str, outputs: Sequence[str]) -> None:
        self._is_emulated = (origin.framework, device) == ("torch", "cuda-host")
        self._origin, self._device, self.outputs = (
            origin,
            "cuda" if self._is_emulated else device,
            outputs,
        )
        self.dialect = _DIALECTS.get(origin.framework, _NUMPY)
        self._is_adapter = origin.framework == "adapter"

    def loading(self, case: Case) -> list[str]:
        origin = self._origin
        form = case.op if isinstance(case.op, Form) and not self._is_adapter else None
        name = "Adapter" if self._is_adapter else "yours" if form else "function"
        lines = location.source(origin.forward, name)
        if origin.backward is not None:
            lines += location.source(origin.backward, "your_backward" if form else "backward")
        if form:
            for each in repro_form.objects_of(form):
                lines += location.placeholder(each, "such an argument cannot be written down")
            floats = [n for n, x in case.call.inputs.items() if dtypes.is_float(x.dtype.name)]
            more = repro_form.wrappers(form, origin.framework, floats, origin.backward is not None)
            return [*dict.fromkeys(lines), "", "", *more]
        if self._is_adapter:
            lines += ["from diffharness import Call", "", "adapter = Adapter()"]
        return list(dict.fromkeys(lines))

    def settings(self, case: Case, judgement: Judgement) -> Iterator[str]:
        harmless = list(judgement.harmless)
        if self._is_emulated:
            options = [f"harmless_races={harmless!r}"] if harmless else []
            if (number := variants.configuration_of(judgement.variant)) is not None:
                options.append(f"configuration={number}")
            yield from ("import diffharness", "")
            yield f"emulation = diffharness.cuda.emulate({', '.join(options)})"
            yield "emulation.__enter__()"
        elif harmless:
            yield from ("from diffharness import races", "")
            yield f"(excused := races.harmless({harmless!r})).__enter__()"
        if self._origin.framework == "jax":
            yield ""
            yield f'jax.config.update("jax_default_device", jax.devices({self._device!r})[0])'
            if case.dtype.endswith("64") or any(each.dtype == float for each in arrays_of(case)):
                yield 'jax.config.update("jax_enable_x64", True)'

    def inputs(self, case: Case) -> Iterator[str]:
        grads = dict(zip(_grad_names(case), case.grad_outputs or (), strict=True))
        for name, value in {**case.call.inputs, **grads}.items():
            if isinstance(value, list):
                yield from (f"{name} = [", *(f"    {self._array(p)}," for p in value), "]")
            else:
                kind = strides.describe(value)
                yield f"{name} = {self._array(value)}" + (f"  # {kind}" if kind else "")
        passed = self._origin.passed(case.call.arguments)
        pairs = (f"{name}={literals.scalar(value)}" for name, value in passed.items())
        yield f"arguments = dict({', '.join(pairs)})"

    def call(self, case: Case, function: str = "function") -> Iterator[str]:
        """Leaves each result under its name."""
        op, names, grads = registry.op_of(case), list(case.call.inputs), _grad_names(case)
        outputs, gradients = ", ".join(self.outputs), ", ".join(op.gradient_names)
        if self._is_adapter:
            inputs = ", ".join(f"{name}={name}" for name in names)
            rest = [case.call.layout, *filter(None, [dict(case.call.conventions)])]
            yield f"call = Call({op.name!r}, dict({inputs}), arguments, {repr(rest)[1:-1]})"
            yield f"[{outputs}] = adapter.forward(call, {self._device!r})"
            if grads:
                upstream = ", ".join(grads)
                yield f"[{gradients}] = adapter.backward(call, [{upstream}], {self._device!r})"
            return
        copy = "{}.clone()" if self._origin.framework == "torch" else "{}.copy()"
        names = [copy.format(name) if name in self._origin.overwrites else name for name in names]
        forward = f"{function}({', '.join(names)}, **arguments)"
        if grads and self._origin.backward is None:
            fields = {"x": _varied(op), "y": outputs, "call": forward}
            yield self.dialect.gradient.format(
                **fields,
                tracked=self.dialect.tracked.format(**fields),
                floats=", ".join(name.removeprefix("grad_") for name in grads),
                grads=", ".join(grads),
                results=gradients,
            )
            return
        yield f"{outputs} = {forward}"
        if grads:
            order = [*names, *grads] if self._origin.inputs_first else [*grads, *names]
            yield f"{gradients} = backward({', '.join(order)}, **arguments)"

    def test(self, case: Case, shown: Judged) -> Iterator[str]:
        judgement, op = shown.judgement, registry.op_of(case)
        if case.invalid is not None:
            yield from ("try:", *(f"    {line}" for line in self.call(case)))
            yield from ("except Exception as error:", '    print("refused:", error)', "else:")
            yield f"    raise AssertionError({f'invalid input ({case.invalid}) was accepted'!r})"
            return
        watched = []
        if judgement.symptom == "changed-input":
            watched = [*case.call.inputs, *_grad_names(case)]
            yield f"before = {self._copies(case, watched)}"
        yield from self.call(case)
        if judgement.variant:
            yield from ("", f"# It fails only {variants.when(judgement.variant, shown.check)}.")
            yield from self._variant(case, variants.way_of(judgement.variant))
        if watched:
            yield f"after = {self._copies(case, watched)}"
            yield "same = [np.array_equal(*pair, equal_nan=True) for pair in zip(before, after)]"
            yield 'assert all(same), "the call changed an input"'
        if not judgement.evidence:
            outputs = shapes.outputs(op, case.call, shown.backend.conventions(op, shown.device))
            for result in outputs if shown.check == "forward" else op.gradients(case.call):
                yield from self._form(result)
        if judgement.symptom == INCONSISTENT:
            yield from self._follows(case)
            return
        for evidence in judgement.evidence:
            if not evidence.comparison.ok:
                yield from self._value(evidence)

    def _variant(self, case: Case, variant: str) -> Iterator[str]:
        op, names = registry.op_of(case), list(case.call.inputs)
        if variant == variants.PLAIN:  # `settings` has chosen the configuration
            return
        if variant == variants.TRACKED:
            call = f"function({', '.join(names)}, **arguments)"
            yield self.dialect.tracked.format(x=_varied(op), call=call, y=", ".join(self.outputs))
            return
        other = getattr(op, "sibling")(case).call.inputs.values()  # noqa: B009
        arrays = (
            f"[{', '.join(map(self._array, a))}]" if isinstance(a, list) else self._array(a)
            for a in other
        )
        yield "def interleaved(*inputs, **arguments):"
        yield "    result = function(*inputs, **arguments)"
        yield f"    function({', '.join(arrays)}, **arguments)"
        yield from ("    return result", "", *self.call(case, "interleaved"))

    def _follows(self, case: Case) -> Iterator[str]:
        """Either pass may be the one that is repaired, so neither result is fixed here."""
        op = registry.op_of(case)
        names = [*case.call.inputs][:1], op.output_names, _grad_names(case), op.gradient_names
        yield f"cells, copies, sent, received = {self._copies(case, [n[0] for n in names])}"
        yield "for value in np.unique(cells[cells == cells]):"
        yield "    due, found = sent[copies == value], received[cells == value].sum()"
        yield f"    slack = (due.size + 8) * {2.0 ** -Precision.of(case.dtype).stored_bits:.2g}"
        yield "    assert abs(found - due.sum()) <= slack * abs(due).sum(), ("
        yield '        f"copies of {value} send back {due.sum()}, its cell gets {found}"'
        yield "    )"

    def _copies(self, case: Case, names: Sequence[str]) -> str:
        copy = self.dialect.to_numpy.format("each")
        parts = (f"{'*' * isinstance(case.call.inputs.get(name), list)}{name}" for name in names)
        return f"[{copy} for each in [{', '.join(parts)}]]"

    def _form(self, result: Result) -> Iterator[str]:
        name = result.name
        if not result.shape and self.dialect is _NUMPY:  # it may be a scalar
            yield f"{name} = np.asarray({name})"
        yield f"assert isinstance({name}, {self.dialect.kind}), type({name})"
        yield f"assert {name}.shape == {result.shape}, {name}.shape"
        if result.dtype == INDEX:
            yield f'assert "int" in str({name}.dtype), {name}.dtype'
        else:
            yield f"assert {name}.dtype == {self._dtype(result.dtype)}, {name}.dtype"

    def _value(self, evidence: Evidence) -> Iterator[str]:
        name, got = evidence.name, evidence.got
        is_whole = got.dtype.kind != "f"  # and float64 would round it
        plain = f"np.asarray({name})" if self.dialect is _NUMPY else name
        yield f"got = {plain if is_whole else self.dialect.to_numpy.format(name)}"
        ranked = np.argsort(-evidence.comparison.ratio, axis=None, kind="stable")[:_SEARCHED]
        cells = [tuple(map(int, np.unravel_index(flat, got.shape))) for flat in ranked]
        cells = [cell for cell in cells if evidence.wrong[cell]]
        if claim := _broken(evidence, cells):
            test, wanted = literals.condition(claim, float(claim.total(got)))
            if claim.weights is not None:
                what = f"a weighted sum of {name}"
                yield f"weights = np.array({literals.values(claim.weights)})"
                yield "value = (got * weights)[weights != 0].sum()"
            elif len(claim.cells) == 1:
                what = f"{name}{list(claim.cells[0])}"
                yield f"value = got{list(claim.cells[0]) or '[()]'}" + ".item()" * is_whole
            else:
                what = f"the sum of {name} over tied cells"
                yield f"value = sum(got[cell] for cell in {list(claim.cells)})"
            yield f'assert {test}, f"{what} is {{value}}, expected {wanted}"'
            return
        # Each element alone is legal under some rounding, though no one rounding gives them all.
        cells = [tuple(map(int, cell)) for cell in np.argwhere(evidence.comparison.bound > 0)]
        wrong = literals.values(np.array([got[cell] for cell in cells]))
        yield f"again = np.allclose([got[cell] for cell in {cells}], {wrong}, equal_nan=True)"
        yield f'assert not again, "{name} is the same wrong result as when this was written"'

    def _dtype(self, name: str) -> str:
        if name in dtypes.EXTENDED and self.dialect is _NUMPY:
            return f"ml_dtypes.{name}"
        return self.dialect.dtype.format(name)

    def _array(self, array: Array) -> str:
        fields: dict[str, Any] = {
            "dtype": self._dtype(array.dtype.name),
            "device": "" if self._device == "cpu" else f", device={self._device!r}",
        }
        memory = codec.base_bytes(array)
        if not (strides.describe(array) and self.dialect.strided and memory):
            values = literals.values(array)
            if self.dialect is _NUMPY and values.startswith("np."):
                return f"{values}.astype({fields['dtype']})"
            return self.dialect.array.format(values=values, **fields)
        return self.dialect.strided.format(
            base=self._array(memory[0].view(array.dtype).copy()),
            shape=array.shape,
            strides=tuple(step // array.itemsize for step in array.strides),
            offset=memory[1] // array.itemsize,
            byte_strides=array.strides,
            byte_offset=memory[1],
            **fields,
        )


def _broken(evidence: Evidence, cells: Sequence[tuple[int, ...]]) -> Claim | None:
    about = getattr(evidence.expectation, "claims", lambda cell: ())
    claims = (claim for cell in cells for claim in about(cell))
    return next((claim for claim in claims if not claim.holds(evidence.got)), None)


def _varied(op: Op) -> str:
    return ", ".join(name.removeprefix("grad_") for name in op.gradient_names)


def _grad_names(case: Case) -> list[str]:
    return shapes.upstream_names(registry.op_of(case)) if case.grad_outputs else []
