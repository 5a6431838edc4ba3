"""The options that fill in `Settings`, declared once for the command line and for pytest.

Every pytest run imports this module, so it imports nothing heavy.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

TIERS = ("quick", "nightly", "full")
ALLOWANCES = ("half-arithmetic", "tf32")
DEFAULT_TIMEOUT = 120.0
DEFAULT_SHRINK = 10.0
DEFAULT_OUT = Path("diffharness-out")


def folder(text: str) -> Path:
    if not text:  # an unset shell variable, not a wish for the working folder
        raise argparse.ArgumentTypeError("the folder's name is empty")
    return Path(text)


def _many(field: str, metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"dest": field, "action": "append", "metavar": metavar, "help": text, **more}


SELECTING: dict[str, dict[str, Any]] = {
    "op": _many(
        "ops", "OP", "only this op, category or pattern; may be repeated, as may every filter"
    ),
    "backend": _many(
        "backends",
        "NAME[@PYTHON]",
        "only this backend (default: all that are installed); after an @, another interpreter or "
        "a release that `diffharness setup` made",
    ),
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
        "help": f"a call that takes longer is a crash (default: {DEFAULT_TIMEOUT:g})",
    },
    "shrink": {
        "dest": "shrink",
        "type": float,
        "metavar": "SECONDS",
        "help": f"time to shrink one failure; 0 for none (default: {DEFAULT_SHRINK:g})",
    },
    "strict": {"dest": "strict", "action": "store_true", "help": "fail on `imprecise` too"},
    "allow": _many("allow", "|".join(ALLOWANCES), "lower precision that is meant"),
    "out": {
        "dest": "out",
        "type": folder,
        "metavar": "DIR",
        "help": f"where results go (default: {DEFAULT_OUT})",
    },
}

NIGHTLY: dict[str, dict[str, Any]] = {
    "budget": {
        "dest": "budget",
        "type": float,
        "metavar": "SECONDS",
        "help": "start no new cases after this time",
    },
    "shard": {"dest": "shard", "metavar": "I/N", "help": "run part I of N, for `report` to merge"},
    "baseline": {
        "dest": "baseline",
        "type": folder,
        "metavar": "DIR",
        "help": "an earlier run to compare with; if there is none yet, this is the first night",
    },
    "retire": _many("retired", "LABEL", "a backend or suite of the baseline to forget"),
}

OPS = {
    "ops": _many("sources", "FILE.py", "the ops and suites of this file, not the installed ones")
}


def declare(
    add: Callable[..., object], options: dict[str, dict[str, Any]], prefix: str = ""
) -> None:
    for flag, option in options.items():
        add(f"--{prefix}{flag}", **{**option, "dest": prefix + option["dest"], "default": None})
