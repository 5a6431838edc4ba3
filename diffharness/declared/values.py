"""The values of a declared op's inputs: plain ones, and the kinds on which kernels go wrong."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes
from ..dtypes import Array
from ..errors import InvalidInput
from . import notation
from .description import SHAPE, Description, Input
from .notation import Scope

Rng = np.random.Generator
Shape = tuple[int, ...]

#: The share of a mask that is true, at each attempt. A row that is all masked may be undefined.
DENSITIES = (0.5, 0.9, 0.1, 1.0, 0.0)

#: Where activations and losses bend.
_KINKS = (0, 0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1.5, -2.5, 6, -6)


@dataclass(frozen=True)
class Draw:
    """What the values of one input may depend on."""

    rng: Rng
    shape: Shape
    scale: float
    scope: Scope
    low: float
    high: float

    def normal(self) -> Array:
        return np.asarray(self.rng.standard_normal(self.shape))

    def some(self, share: float) -> Array:
        return np.asarray(self.rng.random(self.shape) < share)

    def leading(self) -> Array:
        """A block at the start of each row: of all but one element, of whole tiles, or of none."""
        *rows, length = self.shape or (1,)
        lengths = [size for size in (1024, 128, 32) if size < length][:2] or [length // 2]
        ends = np.resize([*lengths, length - 1, 0], rows)
        return np.reshape(np.arange(length) < ends[..., None], self.shape)


@dataclass(frozen=True)
class ValueKind:
    make: Callable[[Draw], Array]
    #: Its scales in a dtype, the boldest first. The first at which the reference is right is taken.
    scales: Callable[[str], Sequence[float]] = lambda dtype: (1,)
    #: The axis that must be long, if any, and whether it needs values without any bound.
    long_axis: int | None = None
    is_unbounded: bool = False


def _scaled(draw: Draw) -> Array:
    return draw.normal() * draw.scale


def _ties(draw: Draw) -> Array:
    given = [v for v in draw.scope.values() if isinstance(v, float) and 1e-2 < abs(v) < 1e3]
    return np.asarray(draw.rng.choice([*_KINKS, *given, *(-v for v in given)], draw.shape))


def _zeros(draw: Draw) -> Array:
    return _with_slabs(np.where(draw.some(0.25), 0, draw.normal()), 0)


def _constant(draw: Draw) -> Array:
    rows = draw.rng.standard_normal((*draw.shape[:-1], 1)[: len(draw.shape)])
    return _with_slabs(rows + np.zeros(draw.shape), 1.7)


def _with_slabs(values: Array, value: float) -> Array:
    """For a norm over whole samples, and for one over whole channels."""
    for axis in range(min(values.ndim - 1, 2)):
        if values.shape[axis] > 1:
            values.swapaxes(0, axis)[0] = value
    return values


def _masked(draw: Draw) -> Array:
    mask = draw.some(0.3)
    np.atleast_1d(mask)[..., :1] = False  # so that a causal row keeps one too
    return np.where(mask, -np.inf, draw.normal())


def _ends(draw: Draw) -> Array:
    gap = (
        (draw.high - draw.low)
        * 10.0 ** draw.rng.uniform(-7, -1, draw.shape)
        * draw.some(draw.scale)
    )
    return np.where(draw.some(0.5), draw.low + gap, draw.high - gap)


def _powers(sign: int) -> Callable[[str], Sequence[float]]:
    """Near the limit. Where the reference squares a value, the next leaves room for a fourth
    power, since the gradient of a right implementation may have one. The one after that is
    past the numbers that stand in for infinity, -10,000 and float16's largest."""
    exponents = {"float16": (11, 8, 5), "float64": (900, 200, 50)}
    return lambda dtype: [2.0 ** (sign * n) for n in exponents.get(dtype, (100, 26, 16, 12))]


def _means(dtype: str) -> Sequence[float]:
    return {"bfloat16": (32, 8), "float16": (128, 16), "float64": (1e7, 1e3)}.get(dtype, (2e3, 1e2))


#: The most telling first.
FLOATS = {
    "large": ValueKind(_scaled, lambda dtype: (100, 20, 5)),
    "small": ValueKind(_scaled, lambda dtype: (1e-3,)),
    "masked": ValueKind(_masked, is_unbounded=True),
    "ties": ValueKind(_ties),
    "large_mean": ValueKind(lambda draw: draw.normal() + draw.scale, _means),
    "zeros": ValueKind(_zeros),
    "negative": ValueKind(
        lambda draw: draw.normal() - draw.scale, lambda dtype: (120, 5), is_unbounded=True
    ),
    "masked_block": ValueKind(
        lambda draw: np.where(draw.leading(), -np.inf, draw.normal()),
        long_axis=-1,
        is_unbounded=True,
    ),
    "constant": ValueKind(_constant),
    "huge": ValueKind(_scaled, _powers(1)),
    "tiny": ValueKind(_scaled, _powers(-1)),
    "wide": ValueKind(
        lambda draw: np.sign(draw.normal()) * 10.0 ** draw.rng.uniform(-5, draw.scale, draw.shape),
        lambda dtype: (1.7, 0.7),
    ),
    "positive": ValueKind(lambda draw: np.abs(draw.normal()) + 0.5),
}
BOUNDED = {
    "ends": ValueKind(_ends, lambda dtype: (0.7, 1)),
    "ties": ValueKind(lambda d: d.low + (d.high - d.low) * d.rng.integers(1, 4, d.shape) / 4),
}
INTEGERS = {
    "repeated": ValueKind(
        lambda draw: np.full(draw.shape, (draw.low + draw.high) // 2), long_axis=0
    ),
    "ends": ValueKind(lambda draw: np.where(draw.some(0.5), draw.low, draw.high - 1)),
}
MASKS = {
    "leading_false": ValueKind(lambda draw: ~draw.leading(), long_axis=-1),
    "leading_true": ValueKind(Draw.leading, long_axis=-1),
    "true": ValueKind(lambda draw: np.ones(draw.shape)),
    "false": ValueKind(lambda draw: np.zeros(draw.shape)),
}


def kinds_of(each: Input) -> Mapping[str, ValueKind]:
    if not each.is_drawn or each.choices:
        return {}
    if not each.is_float:
        return MASKS if each.dtype == "bool" else INTEGERS
    if each.low is None and each.high is None:
        return FLOATS
    if each.low is None or each.high is None:
        return {name: kind for name, kind in FLOATS.items() if not kind.is_unbounded}
    return BOUNDED


@dataclass(frozen=True)
class Recipe:
    """The inputs at `targets` get the values of a kind, and the others plain ones."""

    kind: str = ""
    targets: Collection[str] = ()
    scale: float = 1
    density: float = DENSITIES[0]


def draw_all(
    description: Description, scope: Scope, dtype: str, rng: Rng, recipe: Recipe
) -> dict[str, Array]:
    """Raises `InvalidInput` where the description gives no inputs of these sizes."""
    arrays: dict[str, Array] = {}
    made = made_together(description, scope, rng) if description.maker else {}
    for name, each in description.inputs.items():
        if name in made or each.maker:
            arrays[name] = (
                cast(made[name], each, dtype)
                if made
                else make(name, each, scope, dtype, rng, arrays)
            )
        else:
            arrays[name] = draw(name, each, scope, dtype, rng, recipe)
    for name in recipe.targets if recipe.kind.startswith("masked") else ():
        _unmask_labels(arrays[name], arrays.values(), recipe.kind == "masked_block", rng)
    return arrays


def draw(name: str, each: Input, scope: Scope, dtype: str, rng: Rng, recipe: Recipe) -> Array:
    assert each.terms is not None
    if each.given is not None:
        values = dtypes.widen(each.given)
        if each.has_gradient:  # A weight of ones or a bias of zeros would hide its own absence.
            values = values + rng.standard_normal(values.shape) * (values.std() / 2 or 0.25)
        return cast(values, each, dtype)
    shape, (low, high) = notation.shape_of(each.terms, scope), _range(each, scope)
    if not low < high and np.prod(shape):
        raise InvalidInput(f"the range of {name} is empty")
    point = Draw(rng, shape, recipe.scale, scope, low, high)
    if name in recipe.targets:
        values = kinds_of(each)[recipe.kind].make(point)
    elif each.choices:
        values = rng.choice(each.choices, shape)
    elif each.dtype == "bool":
        values = point.some(recipe.density)
    elif not each.is_float:
        values = rng.integers(low, max(high, low + 1), shape)
    else:
        values = rng.uniform(low, high, shape) if np.isfinite(high - low) else point.normal()
    if each.is_float and np.isfinite(low) != np.isfinite(high):
        values = low + np.abs(values) if np.isfinite(low) else high - np.abs(values)
    array = inside(cast(values, each, dtype), each, scope)
    if special := _special(each, scope):
        chosen = cast(rng.choice(special, shape), each, dtype)
        array = np.where(point.some(0.25), chosen, array)
    return array


def make(
    name: str, each: Input, scope: Scope, dtype: str, rng: Rng, arrays: Mapping[str, Array]
) -> Array:
    """By the author's function, which may ask for the `arrays` before it."""
    assert each.maker is not None
    shape = None if each.terms is None else notation.shape_of(each.terms, scope)
    more = {SHAPE: shape, **{n: dtypes.plain(x) for n, x in arrays.items()}}
    array = _array(
        name, _called(name, lambda: each.maker and each.maker(rng, sizes=scope, more=more))
    )
    if shape is not None and array.shape != shape:
        raise InvalidInput(f"the function for {name} gives the shape {array.shape}, not {shape}")
    return cast(array, each, dtype)


def made_together(description: Description, scope: Scope, rng: Rng) -> dict[str, Array]:
    maker = description.maker
    made = _called("the inputs", lambda: maker and maker(rng, sizes=scope))
    if not isinstance(made, Mapping):
        made = made if isinstance(made, (tuple, list)) else [made]
        made = dict(zip(description.args or map(str, range(len(made))), made, strict=False))
    return {name: _array(name, value) for name, value in made.items()}


def cast(values: Any, each: Input, dtype: str) -> Array:
    with np.errstate(all="ignore"):
        if each.dtype in dtypes.FLOAT8S:  # which has no infinity to overflow to
            values = np.clip(values, -224, 224)
        return np.array(values).astype(dtypes.by_name(each.dtype or dtype), order="C")


def inside(array: Array, each: Input, scope: Scope) -> Array:
    """With a value from its range in place of any that is not."""
    low, high = _range(each, scope)
    if (outside := is_outside(array, each, scope)).any():
        middle = (low + high) / 2 if np.isfinite(high - low) else np.clip(0, low + 1, high - 1)
        array = np.where(
            outside,
            np.array(np.floor(middle) if not each.is_float else middle).astype(array.dtype),
            array,
        )
    return array


def is_outside(array: Array, each: Input, scope: Scope) -> Array:
    values, (low, high) = dtypes.widen(array), _range(each, scope)
    if each.choices:
        is_inside = np.isin(values, dtypes.widen(cast(each.choices, each, array.dtype.name)))
    else:
        is_inside = (values > low if each.is_open else values >= low) & (values < high)
    return ~(is_inside | np.isin(values, _special(each, scope)))


def _range(each: Input, scope: Scope) -> tuple[Any, Any]:
    low, high = each.ends(scope)
    if each.is_float:
        return low, high
    if each.dtype == "bool":
        return 0, 2
    limits = np.iinfo(each.dtype)
    low = max(limits.min, min(-128, high - 256) if high < 0 else -128) if np.isinf(low) else low
    high = max(low, 0) + (256 if limits.min == 0 else 128) if np.isinf(high) else high
    return int(low) + each.is_open, min(int(high), limits.max + 1)


def _special(each: Input, scope: Scope) -> list[float]:
    values = (scope[value] if isinstance(value, str) else value for value in each.special)
    return [float(value) for value in values if isinstance(value, numbers.Real)]


def _unmask_labels(x: Array, arrays: Collection[Array], is_block: bool, rng: Rng) -> None:
    """A loss is infinite where the class that a label picks is masked."""
    for labels in arrays:
        if labels.dtype.kind in "iu" and x.size and labels.shape == x.shape[:-1]:
            places, picked = np.arange(x.shape[-1]), labels[..., None]
            kept = (places >= picked if is_block else places == picked) & (picked >= 0)
            np.copyto(x, rng.standard_normal(x.shape).astype(x.dtype), where=kept)


def _called(what: str, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        problem = f"the function for {what} raises {type(error).__name__}: {error}"
        raise InvalidInput(problem) from error


def _array(name: str, value: Any) -> Array:
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.dtype.name not in dtypes.STORED:
        raise InvalidInput(f"the function gives {value!r} for {name}, which is no array of numbers")
    return array
