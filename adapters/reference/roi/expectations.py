"""Expectations for one call: each RoI's legal alternatives, handed to a reduction."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from diffharness import dtypes
from diffharness.bounds import Bounded, Expectation
from diffharness.dtypes import Array
from diffharness.spec.op import Imprecision

from .alternatives import AnyOf, Choices
from .axis import Axis, branch
from .regions import ALL, Regions


class Reduction(Protocol):
    #: Of the input.
    shape: tuple[int, ...]

    def forward(self, regions: Regions) -> Bounded:
        """One row of the output for each region."""

    def backward(self, regions: Regions, grad: Array) -> Expectation:
        """The gradient of x, given one row of `grad` for each region."""


class RoiReference:
    def __init__(self, reduction: Reduction, image: Array, y: Axis, x: Axis) -> None:
        self._reduction, self._image = reduction, image
        #: Where each RoI's rows start, unless each has just one.
        self._starts: Array | None = None
        if len(y.roi) == len(x.roi) == len(image):
            self._regions = Regions(image, y, x, ALL, ALL)
            return
        # A RoI's alternatives are each of its options along y with each along x.
        first = np.searchsorted(x.roi, y.roi, "left")
        y_option, x_option = branch(first, first, np.searchsorted(x.roi, y.roi, "right") - 1)
        roi = y.roi[y_option]
        self._regions = Regions(image[roi], y, x, y_option, x_option)
        self._starts = np.searchsorted(roi, np.arange(len(image) + 1))

    def forward(self) -> Sequence[Expectation]:
        rows = self._reduction.forward(self._regions)
        return [rows if self._starts is None else AnyOf(rows, self._starts)]

    def backward(self, grad_outputs: Sequence[Array]) -> Sequence[Expectation]:
        grad, starts = dtypes.widen(grad_outputs[0]), self._starts
        if starts is None:
            return [self._reduction.backward(self._regions, grad)]
        counts = np.diff(starts)
        in_doubt = counts > 1

        def build(choice: Sequence[int]) -> Expectation:
            rows = starts[:-1].copy()
            rows[in_doubt] += np.array(choice, np.intp)
            return self._reduction.backward(self._regions[rows], grad)

        reach = np.zeros(self._reduction.shape, bool)
        regions = self._regions[np.repeat(in_doubt, counts)]
        rows = (ends[regions.y_option] for ends in regions.y.extent())
        columns = (ends[regions.x_option] for ends in regions.x.extent())
        for image, top, bottom, left, right in zip(regions.image, *rows, *columns, strict=True):
            reach[image, :, top:bottom, left:right] = True
        return [Choices(build, counts[in_doubt].tolist(), reach)]

    def imprecisions(self) -> Iterator[Imprecision]:
        exact_y, exact_x = self._regions.y, self._regions.x
        seen = {(exact_y.choices(), exact_x.choices())}
        for imprecise_y, imprecise_x in itertools.zip_longest(
            exact_y.imprecisions(), exact_x.imprecisions()
        ):
            y, x = imprecise_y or exact_y, imprecise_x or exact_x
            if (choices := (y.choices(), x.choices())) not in seen:
                seen.add(choices)
                symptom, cause = y.imprecision
                yield Imprecision(symptom, cause, RoiReference(self._reduction, self._image, y, x))
