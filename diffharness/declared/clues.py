"""What a shrunk failure needs of sizes and values, found by trying others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from .. import dtypes, strides
from ..spec.case import Case, arrays_of
from . import notation
from .cases import Cases
from .sizes import count
from .steps import Steps

#: Whether a case fails. None if it shows nothing.
Fails = Callable[[Case], bool | None]

#: The largest tile or vector whose remainder is looked for.
_TILE = 128


def clues(cases: Cases, case: Case, fails: Fails) -> Iterator[str]:
    steps = Steps(cases)
    for name, each in cases.description.inputs.items():
        if each.is_float and each.is_drawn:
            yield from _of_values(steps, case, name, cases.arrays(case)[name], fails)
    # A layout needs some sizes to be a layout at all.
    if (scope := steps.scope(case)) and not any(map(strides.describe, arrays_of(case))):
        for name in cases.sizes.order:
            yield from _Dimension(cases, case, scope, name, fails).clues()


class _Dimension:
    def __init__(
        self, cases: Cases, case: Case, scope: notation.Scope, name: str, fails: Fails
    ) -> None:
        self._sizes, self._steps, self._case = cases.sizes, Steps(cases), case
        self._scope, self._name, self._fails = scope, name, fails
        self._seen: dict[int, bool | None] = {count(scope[name]): True}

    def clues(self) -> Iterator[str]:
        own, size = self._scope[self._name], count(self._scope[self._name])
        title = "the batch size" if self._name == notation.BATCH else self._name
        if not size:
            yield f"only when {title} is 0"
            return
        if isinstance(own, tuple) and len(own) > 1:
            yield f"only when {self._name} stands for {len(own)} axes or more"
            return
        below = self._near(size - 1, -1) if size > 1 else None
        has_threshold = below is not None and self._at(below) is False
        above = self._near(size + 1)
        if above and self._at(above) is False and self._at(self._near(2 * size + 1)) is False:
            is_periodic = size > 1 and self._at(2 * size) and self._at(3 * size)
            if is_periodic:
                yield f"only when {title} is a multiple of {size:,}"
            elif has_threshold or size == 1:
                yield f"when {title} is {size:,}, and not when it is {above:,}"
            return
        tile = self._tile(size)
        # Below one tile, a remainder may not be handled by the same code.
        if has_threshold and below != tile:
            yield f"only when {title} > {below:,}"
        if tile:
            yield f"only when {title} is no multiple of {tile}"

    def _tile(self, size: int) -> int | None:
        """The least power of two whose multiples pass, while the sizes beside them fail."""
        start = -(-size // _TILE) * _TILE
        if self._at(start) is not False or not self._at(self._near(start + 1)):
            return None
        tile = _TILE
        while tile > 2 and self._at(start + tile // 2) is False:
            tile //= 2
        return tile if self._at(start + 3 * tile) is False else None

    def _near(self, size: int, step: int = 1) -> int | None:
        moved = self._sizes.moved(self._scope, self._name, size, step)
        return moved and count(moved[self._name])  # type: ignore[return-value]

    def _at(self, size: int | None) -> bool | None:
        """Repeated values can hide a fault, and so can fresh ones, so a pass needs both."""
        if size is None or self._near(size) != size:
            return None
        if size not in self._seen:
            scope, verdicts = self._sizes.moved(self._scope, self._name, size), list[bool | None]()
            for fresh in (True, False)[: 1 + (size > count(self._scope[self._name]))]:
                if True not in verdicts:
                    verdicts += map(
                        self._fails, self._steps.resized(self._case, scope, fresh=fresh)
                    )
            self._seen[size] = True if True in verdicts else False if False in verdicts else None
        return self._seen[size]


def _of_values(steps: Steps, case: Case, name: str, x: dtypes.Array, fails: Fails) -> Iterator[str]:
    """Scales the input toward 1, and bisects for the size at which the failure begins."""
    wide = dtypes.widen(x)
    bad = float(np.abs(wide[np.isfinite(wide)]).max(initial=0))
    if not bad or 0.05 < bad < max(8, x.size + 1):
        return

    def at(size: float, largest: float = bad) -> bool | None:
        scaled = strides.like(wide / largest * size, x)
        return next(map(fails, steps.with_input(case, name, scaled)), None)

    good = 1.0
    if at(good) is not False:
        return
    while abs(math.log(bad / good)) > 0.006:
        middle = math.sqrt(good) * math.sqrt(bad)
        verdict = at(middle)
        if verdict is None:
            break
        good, bad = (good, middle) if verdict else (middle, bad)
    # Where rounding decides, sizes on either side fail by chance, and there is no threshold.
    step = 1.3 if good > 1 else 1 / 1.3
    if at(good / step) or at(good / step**2) or at(bad * step) is False:
        return
    unit = 10.0 ** (math.floor(math.log10(good)) - 1)
    if good > 1:
        yield f"only when |{name}| > {math.floor(good / unit) * unit:,.6g}"
    elif good < 1:
        yield f"only when |{name}| < {math.ceil(good / unit) * unit:.2g}"
