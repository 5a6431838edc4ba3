"""The end of a run: its findings go back to the pool, which look for their causes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection

from .. import registry
from ..records import Record
from ..results.saved import NO_FINDING, read_records
from ..results.writer import Writer
from ..triage import dumper
from .pool import Pool

# After a budget is spent, diagnosis may take this share of it, or so many seconds if that is more.
_DIAGNOSIS_SHARE = 0.2
_DIAGNOSIS_SECONDS = 30.0


def diagnose(pool: Pool, writer: Writer, budget: float | None, own: Collection[str]) -> None:
    """Names the causes of these backends' findings, in `run.json` and in their dumps."""
    out, diagnosed = writer.out, writer.header["diagnoses"]
    found = read_records(out.path, without=NO_FINDING)
    open_ = [r for r in found if r.backend in own and r.finding and not r.known]
    cells: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    for record in open_:
        cells[record.op, record.place].add((record.dtype, record.check))

    def job(op: str, place: str) -> tuple[list[Record], set[str]]:
        records = [
            record
            for record in read_records(out.path, op)
            if record.place == place and (record.dtype, record.check) in cells[op, place]
        ]
        return sorted(records, key=_small_first), dumper.unsteady(out, records)

    seconds = math.inf if budget is None else max(_DIAGNOSIS_SECONDS, budget * _DIAGNOSIS_SHARE)
    diagnoses = pool.diagnose(itertools.starmap(job, sorted(cells)), seconds)
    diagnosed.update({key: vars(each) for key, each in sorted(diagnoses.items())})
    dumper.conclude(out, open_, diagnoses)


def _small_first(record: Record) -> tuple[int, str]:
    """An op lists its cheapest family first. The order is the same however the run was divided."""
    names = [family.name for family in registry.families(record.op, "full")]
    family = record.axes.get("family", "")
    return names.index(family) if family in names else len(names), record.case
