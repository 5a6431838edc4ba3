"""`diffharness kernelbench`. All that needs torch is behind an entry point."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from ..errors import MissingFramework, UsageError
from ..plan import options as shared

HELP = "check a KernelBench solution against its problem"


def declare(add: Callable[..., object]) -> None:
    add("problem", metavar="PROBLEM.py", help="with Model, get_inputs and get_init_inputs")
    add("solution", metavar="SOLUTION.py", help="with ModelNew")
    add("--device", choices=["cuda-host", "cuda"], default="cuda-host", help="default: cuda-host")
    add("--json", action="store_true", help="print the verdict as one line of JSON")
    add("--out", type=Path, metavar="DIR", help="keep the dumps and their repro.py there")
    for flag, default, text in (
        ("--seconds", 1, "cut the sizes until a call takes about this long"),
        ("--shrink", 5, "for shrinking each failure"),
        ("--timeout", 600, "for the build, and for each part of the check"),
    ):
        add(flag, type=float, default=default, metavar="S", help=f"{text} (default: {default})")
    shared.declare(add, {"seed": shared.RUNNING["seed"]})


def main(arguments: argparse.Namespace) -> int:
    options = {name: getattr(arguments, name) for name in ("seconds", "shrink", "timeout")}
    for name, value in options.items():
        if not 0 <= value < math.inf or (not value and name != "shrink"):
            raise UsageError(f"--{name} must be a positive number of seconds, not {value:g}.")
    if (seed := arguments.seed or 0) < 0:
        raise UsageError(f"--seed must be 0 or more, not {seed}.")
    try:
        examine = metadata.entry_points(group="diffharness.kernelbench")["torch"].load()
    except KeyError:
        raise UsageError(
            "diffharness is installed without kernelbench. Install it again."
        ) from None
    except ModuleNotFoundError as error:
        raise MissingFramework(
            f"kernelbench needs torch: {error}. Run pip install torch."
        ) from error
    files = arguments.problem, arguments.solution
    verdict = examine(*files, arguments.device, seed=seed, out=arguments.out, **options)
    if arguments.json:
        print(json.dumps(verdict.document()))
    elif not verdict.error or verdict.failures:
        print(verdict)
    if verdict.word in ("pass", "fail"):
        return int(verdict.word == "fail")
    raise UsageError(verdict.error or "nothing was shown of a kernel. The notes say why.")
