"""Other ways to make the same call, in which a right function gives the same result."""

from __future__ import annotations

PLAIN = ""
TRACKED = "tracked"
INTERLEAVED = "interleaved"

#: For each way and check: when a failure of that variant alone shows.
WHEN = {
    (TRACKED, "forward"): "when the call is differentiated",
    (INTERLEAVED, "forward"): "when another call is made before the result is read",
    (INTERLEAVED, "backward"): "when another forward call comes before the backward",
}


def configured(way: str, number: int, description: str) -> str:
    """The variant in which autotuned kernels take another configuration."""
    return f"{way}:{number}:{description}"


def way_of(variant: str | None) -> str:
    return (variant or PLAIN).partition(":")[0]


def configuration_of(variant: str | None) -> int | None:
    return int(variant.split(":")[1]) if variant and ":" in variant else None


def when(variant: str, check: str) -> str:
    way, *configuration = variant.split(":", 2)
    parts = [WHEN[way, check]] if way else []
    return ", ".join(
        parts + [f"in the autotune configuration {each}" for each in configuration[1:]]
    )
