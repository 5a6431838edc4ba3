"""The types of a known divergence's keys. docs/formats.md says what each one means."""

from typing import Annotated, Any, Required, TypedDict

from msgspec import Meta, convert

from . import spelling

_Names = Annotated[list[str], Meta(min_length=1)]
_Size = Annotated[float, Meta(ge=0)]


class _Entry(TypedDict, total=False):
    name: Required[str]
    cause: Required[str]
    backend: Required[str]
    versions: Required[str]
    ops: Required[_Names]
    checks: Required[_Names]
    symptoms: Required[_Names]
    example: Required[dict[str, Any]]
    dtypes: list[str]
    devices: list[str]
    where: dict[str, list[str]]
    needs: list[str]
    elements: list[str]
    share: Annotated[float, Meta(ge=0, le=1)]
    error: tuple[_Size, _Size]
    example_misfit: _Size
    message: str
    model: str
    loses_precision: bool
    within_half_arithmetic: bool
    harmless_race: str


def checked(table: Any) -> dict[str, Any]:
    """The entry, with its keys as they are spelt here. Raises a `ValueError` that names the key."""
    return dict(convert(spelling.keyed(table, _Entry.__annotations__), _Entry))
