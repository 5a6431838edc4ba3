"""Writes conventions.md and faults.md from what the backends do when they are run."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from diffharness.errors import UsageError
from diffharness.plan import options, startup
from diffharness.plan.settings import Settings
from diffharness.store import known_file

from . import conventions, faults


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m docs.generate",
        description=__doc__,
        epilog="Exit status: 1 if a backend does not do what is declared of it, 2 for wrong use.",
    )
    options.declare(parser.add_argument, {"backend": options.SELECTING["backend"]})
    docs = Path(__file__).parents[1]
    parser.add_argument("--to", type=options.folder, default=docs, help="default: docs/")
    parser.add_argument("--faults-only", action="store_true", help="leave conventions.md as it is")
    arguments = parser.parse_args(argv)
    try:
        if not arguments.to.is_dir():
            raise UsageError(f"--to needs a folder that exists, and {arguments.to} is none.")
        entries = known_file.bound(known_file.load())
        groups, before = faults.causes(entries), arguments.to / "faults.md"
        with startup.started(Settings.of(arguments)) as backends:
            shown = [faults.show(group[0], entries, backends) for group in groups]
            text = before.read_text(encoding="utf-8") if before.exists() else ""
            pages, measured = {"faults.md": faults.page(groups, shown, text)}, []
            if not arguments.faults_only:
                measured = conventions.measure_all(backends, entries)
                pages["conventions.md"] = conventions.page(backends, measured)
    except UsageError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2
    every = [*(each.problem for each in measured), *(each.problem for each in shown)]
    if problems := list(filter(None, every)):
        print(*problems, "No page was written.", sep="\n", file=sys.stderr)
        return 1
    for name, text in pages.items():
        (arguments.to / name).write_text(text, encoding="utf-8")
    if unseen := [each.entry.name for each in shown if not each.seen_in]:
        print(f"Not run, for want of a backend: {', '.join(unseen)}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
