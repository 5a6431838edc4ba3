"""The options that fill in `Settings`, declared once for the command line and for pytest."""

from __future__ import annotations

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .matrix import TIERS
from .settings import Settings


def _folder(text: str) -> Path:
    if not text:  # an unset shell variable, not a wish for the working folder
        raise argparse.ArgumentTypeError("the folder's name is empty")
    return Path(text)


def _many(field: str, metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"dest": field, "action": "append", "metavar": metavar, "help": text, **more}


SELECTING: dict[str, dict[str, Any]] = {
    "op": _many("ops", "OP", "only this op; may be repeated, as may every filter"),
    "backend": _many("backends", "NAME", "only this backend (default: all that are installed)"),
    "dtype": _many("dtypes", "D", "only this dtype"),
    "device": _many("devices", "D", "only this device (default: all that are present)"),
    "case": _many("cases", "GLOB", "only the case IDs that match; a whole ID is found in any tier"),
    "tier": {"dest": "tier", "metavar": "|".join(TIERS), "help": "how many cases (default: quick)"},
    "vectors": _many("vectors", "PATH", "run this file or folder, not the matrix", type=Path),
    "known": _many("known_files", "FILE", "more known divergences", type=Path),
    "no-known": {"dest": "use_known", "action": "store_false", "help": "excuse no finding"},
}

RUNNING: dict[str, dict[str, Any]] = {
    "seed": {"dest": "seed", "type": int, "metavar": "N", "help": "seed of the data (default: 0)"},
    "timeout": {
        "dest": "timeout",
        "type": float,
        "metavar": "SECONDS",
        "help": f"a call that takes longer is a crash (default: {Settings.timeout:g})",
    },
    "strict": {"dest": "strict", "action": "store_true", "help": "fail on `imprecise` too"},
    "out": {
        "dest": "out",
        "type": _folder,
        "metavar": "DIR",
        "help": f"where results go (default: {Settings.out})",
    },
}


def declare(
    add: Callable[..., object], options: dict[str, dict[str, Any]], prefix: str = ""
) -> None:
    for flag, option in options.items():
        add(f"--{prefix}{flag}", **{**option, "dest": prefix + option["dest"], "default": None})


def settings(parsed: object, prefix: str = "") -> Settings:
    given = {f.name: getattr(parsed, prefix + f.name, None) for f in dataclasses.fields(Settings)}
    return Settings(**{name: value for name, value in given.items() if value is not None})
