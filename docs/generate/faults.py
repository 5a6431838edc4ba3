"""The page of faults: each known divergence, with what its minimal input gives when it is run."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diffharness import dtypes, registry, strides
from diffharness.dtypes import Array
from diffharness.engine.backend import Backend
from diffharness.engine.evidence import Judgement, worst_index
from diffharness.engine.known import Divergence
from diffharness.engine.loop import Engine, places
from diffharness.records import Verdict
from diffharness.spec.case import Case
from diffharness.spec.op import traits_of
from diffharness.triage import literals

from .markdown import WORDING, code, codes, prose, release, table

_HEAD = """\
# Faults found in frameworks

These are the built-in [known divergences](nightly.md#known-divergences): {count} entries in
{backends} backends. One cause may have an entry for each op that it affects. Most were found by the
general case families, and a model examined them. A framework's deliberate choices are not faults,
and are among the [conventions](conventions.md).

{counts}

A wrong result includes a crash, and invalid input that is accepted. Precision is lost where the
formula is right but a step rounds, cancels or overflows where it need not. A refusal is an
exception or a timeout on valid input.

`python -m docs.generate` writes this page; it takes `--backend` as `diffharness run` does. It runs
one minimal input of each cause from `cases/known/`. "Gives" is what came back, and "Right" is the
reference's value under that backend's conventions, before it is rounded to the dtype; where several
are right, it is one of them. Arguments at their default are left out."""

KINDS = ("Wrong results", "Lost precision", "Refusals")
_REFUSAL = re.compile("Error$|Exception$|^Invalid|^Fail$|^timeout$")
_COLUMNS = ["Fault", "Input", "Gives", "Right", "Why"]

#: The most elements of an input, and of a result, that are spelled out.
_INPUT_ELEMENTS = 24
_RESULT_ELEMENTS = 8


@dataclass(frozen=True)
class Shown:
    entry: Divergence
    #: The releases in which its example failed as the entry says.
    seen_in: Sequence[str] = ()
    gives: str = "not run"
    right: str = "not run"
    why: str = ""
    problem: str = ""


def show(entry: Divergence, entries: Sequence[Divergence], backends: Sequence[Backend]) -> Shown:
    engine, case = Engine(entries), entry.example
    shown = Shown(entry, why=why(case, next(iter(entry.checks)), next(iter(entry.symptoms))))
    for backend, device in places(backends, ()):
        status = engine.examine(entry, backend, device)
        if status is None or release(backend) in shown.seen_in:
            continue
        if status != "present":
            problem = f"{entry.name} is {status} on {backend.label}/{device}: mend its entry."
            return replace(shown, problem=problem)
        if not shown.seen_in:
            judged = engine.judge(case, backend, device, entry.checks)
            check, judgement = next(each for each in judged.items() if each[1].symptom)
            gives, right = _results(backend.fit(case, device), backend, device, check, judgement)
            shown = Shown(entry, (), gives, right, why(case, check, str(judgement.symptom)))
        shown = replace(shown, seen_in=[*shown.seen_in, release(backend)])
    return shown


def why(case: Case, check: str, symptom: str) -> str:
    """The first rule that applies to this failure."""
    if case.op:
        return "By the op's definition."
    call, op = case.call, registry.op(case.call.op)
    facts: dict[str, Sequence[str | None]] = {
        "ops": [call.op],
        "checks": [check],
        "symptoms": [symptom],
        "dtypes": [case.dtype],
        "invalid": [case.invalid],
        "traits": [] if case.invalid else [n for n, test in traits_of(op).items() if test(call)],
    }
    for rule in WORDING["rule"]:
        if all(set(rule[key]) & set(facts[key]) for key in rule.keys() - {"text"}):
            return str(rule["text"])
    return ""


def _results(
    case: Case, backend: Backend, device: str, check: str, judgement: Judgement
) -> tuple[str, str]:
    """What the call gave, and what is right."""
    if wrong := [each for each in judgement.evidence if each.wrong.any()]:
        worst = max(wrong, key=lambda each: each.comparison.worst)
        got, right = worst.got, worst.comparison.expected
        if got.size <= _RESULT_ELEMENTS:
            # Where the result is right, it may be another of several right ones.
            right = np.where(worst.wrong, right, got)
            name = worst.name
        else:
            index = worst_index(worst)
            name, got, right = f"{worst.name}{list(index)}", got[index], right[index]
        texts = next(
            (pair for n in range(6, 18) if len(set(pair := (_flat(got, n), _flat(right, n)))) > 1),
            (_flat(got), _flat(right)),
        )
        return code(f"{name} = {texts[0]}"), code(texts[1])
    if judgement.verdict == Verdict.CRASH:
        is_signal = str(judgement.symptom).startswith("SIG")
        gives = "the process dies" if is_signal else prose(judgement.detail)
    elif check == "rejects":
        gives = "a result"
    else:
        gives = prose(
            textwrap.shorten(judgement.detail.partition(", expected ")[0], 120, placeholder="…")
        )
    if check == "rejects":
        return gives, "an error"
    conventions = {
        **backend.conventions(registry.op(case.call.op), device),
        **case.call.conventions,
    }
    reference = registry.op(case.call.op).reference(case.call, conventions)
    grads = case.grad_outputs if check == "backward" else None
    value = (reference.backward(grads) if grads else reference.forward())[0].value
    shape = f"the shape {value.shape}"
    if value.size > _RESULT_ELEMENTS:
        return gives, shape
    return gives, code(_flat(value)) + f", in {shape}" * (judgement.symptom == "shape")


def _flat(values: Array, digits: int = 6) -> str:
    items = np.ravel(values).tolist()
    texts = [str(each) if isinstance(each, int) else f"{each:.{digits}g}" for each in items]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def _call(case: Case) -> str:
    call, op = case.call, registry.op(case.call.op)
    defaults: Mapping[str, Any] = {"spatial_scale": 1.0, **getattr(op, "defaults", {})}
    lines = [f"{code(call.op)} in {case.dtype}"]
    lines += [_input(name, array) for name, array in call.inputs.items()]
    arguments = [
        f"{name}={literals.scalar(value)}"
        for name, value in call.arguments.items()
        if name not in defaults or literals.scalar(value) != literals.scalar(defaults[name])
    ]
    arguments += [f"{name}={choice}" for name, choice in call.conventions.items()]
    lines += [code(", ".join(arguments))] if arguments else []
    lines += [_input("grad_y", each) for each in case.grad_outputs or ()]
    return "<br>".join(lines)


def _input(name: str, array: Array | list[Array]) -> str:
    memory = "" if isinstance(array, list) else strides.describe(array)
    return code(f"{name}={_array(array)}") + f", {memory}" * bool(memory)


def _array(array: Array | list[Array]) -> str:
    if isinstance(array, list):
        return f"[{', '.join(map(_array, array))}]"
    flat = dtypes.widen(array).ravel()
    if not flat.size:
        return f"empty({array.shape})"
    if flat.size > _RESULT_ELEMENTS and (flat == flat[0]).all():
        return f"full({array.shape}, {literals.nested(np.asarray(array.flat[0]))})"
    if flat.size > _RESULT_ELEMENTS and (flat[1:] == flat[:-1] + 1).all():
        return f"arange({flat[0]:.0f}, {flat[-1] + 1:.0f}).reshape{array.shape}"
    if flat.size <= _INPUT_ELEMENTS:
        return literals.nested(array)
    return f"(the entry's, of shape {array.shape})"


def kind_of(entry: Divergence) -> str:
    refuses = all(map(_REFUSAL.search, entry.symptoms))
    return KINDS[1 if entry.loses_precision else 2 * refuses]


def causes(entries: Sequence[Divergence]) -> list[list[Divergence]]:
    """The entries that share a backend and a cause. The first stands for them."""
    groups: dict[tuple[str, str], list[Divergence]] = {}
    for entry in sorted(entries, key=lambda entry: entry.backend):
        groups.setdefault((entry.backend, entry.cause), []).append(entry)
    return list(groups.values())


def page(groups: Sequence[Sequence[Divergence]], shown: Sequence[Shown], before: str = "") -> str:
    """A cause whose backend is not here keeps its row of the page `before`."""
    old = {row.split("**")[1]: row for row in before.splitlines() if row.startswith("| **")}
    rows: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for group, each in zip(groups, shown, strict=True):
        entry = each.entry
        cells = [_fault(each, group), _call(entry.example), each.gives, each.right, each.why]
        row = table(_COLUMNS, [cells]).splitlines()[-1]
        rows[entry.backend][kind_of(entry)].append(
            row if each.seen_in else old.get(entry.name, row)
        )
    counts = [[name, *(str(len(own[kind])) for kind in KINDS)] for name, own in rows.items()]
    totals = (sum(len(own[kind]) for own in rows.values()) for kind in KINDS)
    summary = table(["Distinct causes in", *KINDS], [*counts, ["all", *map(str, totals)]])
    blocks = [_HEAD.format(count=sum(map(len, groups)), backends=len(rows), counts=summary)]
    for backend, own in rows.items():
        blocks.append(f"## {prose(backend)}")
        for kind in (each for each in KINDS if own[each]):
            blocks += [f"**{kind}**", "\n".join([table(_COLUMNS, []).rstrip(), *own[kind]])]
    return "\n\n".join(blocks) + "\n"


def _fault(shown: Shown, group: Sequence[Divergence]) -> str:
    entry, ops = shown.entry, dict.fromkeys(op for each in group for op in each.ops)
    seen = f"seen in {prose(', '.join(shown.seen_in))}; " if shown.seen_in else ""
    versions = code(",".join(sorted(map(str, entry.versions)))) if entry.versions else "any version"
    scope = f"{codes(ops)}; {seen}entered for {versions}"
    return f"**{prose(entry.name)}**: {prose(entry.cause)}.<br>{scope}"
