"""Expectations for one call: each RoI's legal alternatives, handed to a reduction."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from diffharness import dtypes
from diffharness.dtypes import Array
from diffharness.expect import AnyOf, Bounded, Choices, Expectation
from diffharness.op import Lapse

from .axis import Axis, branch
from .regions import Regions


class Reduction(Protocol):
    x: Array

    def forward(self, regions: Regions) -> Bounded:
        """One row of the output for each region."""

    def backward(self, regions: Regions, grad: Array) -> Expectation:
        """The gradient of x, given one row of `grad` for each region."""


class RoiReference:
    def __init__(self, reduction: Reduction, image: Array, y: Axis, x: Axis) -> None:
        self._reduction, self._image = reduction, image
        # A RoI's alternatives are each of its options along y with each along x.
        first = np.searchsorted(x.roi, y.roi, "left")
        y_option, x_option = branch(first, first, np.searchsorted(x.roi, y.roi, "right") - 1)
        self._roi = y.roi[y_option]
        self._regions = Regions(image[self._roi], y, x, y_option, x_option)
        self._starts = np.searchsorted(self._roi, np.arange(len(image) + 1))

    def forward(self) -> Sequence[Expectation]:
        return [AnyOf(self._reduction.forward(self._regions), self._starts)]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        grad = dtypes.widen(grad_outputs[0])
        counts = np.diff(self._starts)
        in_doubt = counts > 1

        def build(choice: Sequence[int]) -> Expectation:
            rows = self._starts[:-1].copy()
            rows[in_doubt] += np.array(choice, np.intp)
            return self._reduction.backward(self._regions[rows], grad)

        if not in_doubt.any():
            return [self._reduction.backward(self._regions, grad)]
        reach = np.zeros(self._reduction.x.shape, bool)
        regions = self._regions[in_doubt[self._roi]]
        y, x = regions.y, regions.x
        for image, i, j in zip(regions.image, regions.y_option, regions.x_option, strict=True):
            reach[image, :, y.low[i] : y.high[i], x.low[j] : x.high[j]] = True
        return [Choices(build, counts[in_doubt].tolist(), reach)]

    def lapses(self) -> Iterator[Lapse]:
        exact_y, exact_x = self._regions.y, self._regions.x
        seen = {(exact_y.choices(), exact_x.choices())}
        for lapsed_y, lapsed_x in itertools.zip_longest(exact_y.lapses(), exact_x.lapses()):
            y, x = lapsed_y or exact_y, lapsed_x or exact_x
            if (choices := (y.choices(), x.choices())) not in seen:
                seen.add(choices)
                symptom, cause = y.lapse
                yield Lapse(symptom, cause, RoiReference(self._reduction, self._image, y, x))
