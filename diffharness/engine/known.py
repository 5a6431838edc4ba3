"""Known divergences: findings that were examined, as data.

An entry is not a skip. The case still runs and is judged, and the entry excuses a failure only if
it accounts for all of it: by the kind of input, the elements and the size of their errors, or by a
model of the faulty arithmetic that reproduces every wrong element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from .. import dtypes, races, registry
from ..dtypes import Array
from ..records import Verdict
from ..spec.case import Case
from .evidence import Judgement
from .footprint import Footprint, kinds_of

#: How closely an example must repeat its misfit, which the order of a sum can move a little.
_MISFIT_AGREEMENT = 0.01


class Model(Protocol):
    """An implementation with flaws that can be switched on; a `diffharness.models` entry point.

    If others copy or wrap the kernels, it names their backend as its `origin`. That backend's
    faults are then tried as causes of anyone's failures.
    """

    @property
    def flaws(self) -> Collection[str]: ...

    def simulate(
        self, case: Case, check: str, flaws: Collection[str], device: str
    ) -> Sequence[tuple[Array, Array]] | None:
        """Each result with these flaws, and how far the order of atomic additions can move it.

        A result may have one more axis at its front, along which it lists what each element may
        be. None for a case that it does not model, and no results for one that returns none.
        """


@dataclass(frozen=True)
class Target:
    """Who is being judged."""

    adapter: str
    version: str
    device: str


@dataclass(frozen=True)
class Divergence:
    name: str
    cause: str
    backend: str
    versions: SpecifierSet
    ops: Collection[str]
    checks: Collection[str]
    symptoms: Collection[str]
    #: A minimal input.
    example: Case
    # An empty filter matches anything.
    dtypes: Collection[str]
    devices: Collection[str]
    where: Mapping[str, Collection[str]]
    #: The kinds of call that an input must be of, and those that every wrong element must be of.
    needs: Collection[str]
    elements: Collection[str]
    #: The most of a result that may be wrong.
    share: float
    #: The range of the largest finite error, over the result's scale.
    error: tuple[float, float] | None
    #: `Judgement.misfit` of the example. Many faults share a range of error, but few this figure.
    example_misfit: float | None
    #: Text in the exception's message.
    message: str
    #: The name of a model, and one of its flaws.
    model: tuple[str, str] | None
    #: The place of a race that is let pass, after which the values are judged.
    harmless_race: str = ""
    #: Whether its formula is right, and only rounds or overflows where it need not.
    loses_precision: bool = False
    #: Whether it excuses only what passes where half arithmetic is allowed.
    within_half_arithmetic: bool = False

    def concerns(self, target: Target) -> bool:
        try:
            in_range = self.versions.contains(Version(target.version), prereleases=True)
        except InvalidVersion:
            in_range = not self.versions
        on_device = not self.devices or target.device in self.devices
        return target.adapter.casefold() == self.backend.casefold() and in_range and on_device

    def is_near(self, case: Case, check: str) -> bool:
        in_dtypes = not self.dtypes or case.dtype in self.dtypes
        return case.call.op in self.ops and check in self.checks and in_dtypes

    def covers(self, case: Case, check: str) -> bool:
        return self.is_near(case, check) and not any(self._other_inputs(case, check))

    def objection(self, case: Case, check: str, judgement: Judgement) -> str:
        """The key that keeps it from a finding that `is_near`, if one does, and how."""
        objections = itertools.chain(
            self._other_inputs(case, check), self._other_results(case, check, judgement)
        )
        return next(objections, "")

    def _other_inputs(self, case: Case, check: str) -> Iterator[str]:
        for axis, values in () if case is self.example else self.where.items():
            if (own := case.axes.get(axis)) not in values:
                yield f"where.{axis} lacks {own!r}"
        kinds = kinds_of(case.up_to(check)) if self.needs else ()
        yield from (f"needs has {kind!r}" for kind in self.needs if kind not in kinds)

    def _other_results(self, case: Case, check: str, judgement: Judgement) -> Iterator[str]:
        error, (low, high) = judgement.relative_error, self.error or (math.inf, 0)
        if judgement.symptom not in self.symptoms:
            yield f"symptoms lacks {judgement.symptom!r}"
        if error is not None and not low <= error <= high:
            yield f"error does not include {error:.2g}"
        if self.harmless_race and not races.involves(judgement.detail, self.harmless_race):
            yield "harmless_race is another place"
        if self.message not in judgement.detail:
            yield "message is another"
        found = Footprint.of(case, check, judgement)
        yield from (f"symptoms lacks {s!r}" for s in found.symptoms if s not in self.symptoms)
        yield from (f"elements has {e!r}" for e in self.elements if e not in found.elements)
        if case is not self.example:  # most of a shrunk example is wrong, so its share says nothing
            if found.share > self.share:
                yield f"share is below {found.share:.2g}"
        elif self.example_misfit is not None:
            if not math.isclose(judgement.misfit, self.example_misfit, rel_tol=_MISFIT_AGREEMENT):
                yield f"example_misfit is not {judgement.misfit:.6g}"


def match(
    entries: Sequence[Divergence], target: Target, case: Case, check: str, judgement: Judgement
) -> Divergence | None:
    """The first entry that accounts for the finding."""
    own = [entry for entry in entries if entry.concerns(target)]
    for entry in own:
        if entry.model is None and entry.is_near(case, check):
            if not entry.objection(case, check, judgement):
                return entry
    return by_model(own, case, check, judgement, target.device)


def by_model(
    entries: Sequence[Divergence], case: Case, check: str, judgement: Judgement, device: str
) -> Divergence | None:
    """A flaw that gives a wrong value has another symptom on other data: it copies an infinity,
    say, or a rounding would give the same. The model must reproduce that all the same."""
    near = [entry for entry in entries if entry.covers(case, check)]
    is_a_value = judgement.verdict == Verdict.IMPRECISE or judgement.symptom in ("inf", "nan")
    for symptom in [judgement.symptom, *(["value"] if is_a_value else [])]:
        alike = [entry for entry in near if symptom in entry.symptoms]
        if blamed := _blamed(near, alike, case, check, judgement, device):
            return blamed
    return None


def _blamed(
    near: Sequence[Divergence],
    alike: Sequence[Divergence],
    case: Case,
    check: str,
    judgement: Judgement,
    device: str,
) -> Divergence | None:
    """One case can meet several flaws at once. The fewest that reproduce it are blamed."""
    models: Mapping[str, Model] = registry.load("models")
    for model in dict.fromkeys(entry.model[0] for entry in alike if entry.model):
        simulate = models[model].simulate
        flaws = dict.fromkeys(e.model[1] for e in near if e.model and e.model[0] == model)
        for count in range(1, len(flaws) + 1):
            for chosen in itertools.combinations(flaws, count):
                blamed = [e for e in alike if e.model in [(model, flaw) for flaw in chosen]]
                if blamed and _reproduces(simulate(case, check, chosen, device), judgement):
                    return blamed[0]
    return None


def _reproduces(simulated: Sequence[tuple[Array, Array]] | None, judgement: Judgement) -> bool:
    """Every wrong element; or every element, of a result whose form is wrong."""
    found = [(got, np.ones(got.shape, bool)) for got in judgement.results]
    found += [(each.got, each.wrong) for each in judgement.evidence]
    if simulated is None or len(simulated) != len(found) or len(judgement.form) > 1:
        return False
    for (array, slack), (result, wrong) in zip(simulated, found, strict=True):
        if result.shape not in (array.shape, array.shape[1:]):
            return False
        options = dtypes.exact(array) if array.ndim > result.ndim else dtypes.exact(array)[None]
        model, got, slack = options[:, wrong], result[wrong], slack.reshape(options.shape)[:, wrong]
        with np.errstate(invalid="ignore"):
            near = (np.abs(got - model) <= slack) & (slack > 0)
        near |= np.isposinf(slack)  # memory that was never written
        if not (near | (got == model) | (np.isnan(got) & np.isnan(model))).any(axis=0).all():
            return False
    return True
