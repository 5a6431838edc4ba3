"""`run.json`: what was run, and where."""

from __future__ import annotations

import datetime
import operator
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__, registry
from ..plan.settings import MAX_SHARDS, Settings
from ..store import documents
from ..store.outdir import RUN

_FORMAT = "diffharness-run"
_FORMAT_VERSION = 1

#: The key that a run of `compare` calls has: which call wrote each op, backend, device and dtype.
CALLS = "calls"

#: What every `run.json` has.
_HEADER = {
    **{"complete": bool, "started": str, "seed": int, "tier": str, "strict": bool, "known": list},
    **dict.fromkeys(("filters", "versions", "machine", "backends", "causes"), dict),
}


def new_header(settings: Settings) -> dict[str, Any]:
    filters = ("ops", "backends", "dtypes", "devices", "cases", "vectors")
    return {
        "format": _FORMAT,
        "version": _FORMAT_VERSION,
        "complete": False,
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "seed": settings.seed,
        "tier": settings.tier,
        "strict": settings.strict,
        "allow": list(settings.allow),
        "filters": {name: [str(each) for each in getattr(settings, name)] for name in filters},
        "versions": {
            "diffharness": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
        },
        "machine": {
            "system": platform.system(),
            "architecture": platform.machine(),
            "cpus": os.cpu_count(),
        },
        "categories": {name: getattr(op, "category", "") for name, op in registry.ops().items()},
        "backends": {},
        "causes": {},
        "known": [],
        "diagnoses": {},
        **({"first_night": True} if settings.is_first_night else {}),
        **({"sources": list(settings.sources)} if settings.sources else {}),
        **({"shard": list(settings.shard)} if settings.shard else {}),
    }


def read_header(path: Path) -> dict[str, Any]:
    with documents.reading(path / RUN):
        if not (path / RUN).is_file():
            raise ValueError("there is no such file. Name the output folder of a run.")
        header = documents.read_json(path / RUN)
        if header.get("format") != _FORMAT:
            raise ValueError("it is not a diffharness run")
        documents.check_version(header["version"], _FORMAT_VERSION)
        for name, kind in _HEADER.items():
            if not isinstance(header[name], kind):
                raise ValueError(f"{name} is damaged: it is not a {kind.__name__}")
        for label, each in header["backends"].items():
            if not isinstance(each["versions"], dict) or not isinstance(each["devices"], list):
                raise ValueError(f"the backend {label} is damaged")
        for name in ("baseline", "categories", "coverage", "diagnoses", CALLS):
            documents.table_at(header, name)
        index, count = header.get("shard", (1, 1))
        if not 1 <= operator.index(index) <= operator.index(count) <= MAX_SHARDS:
            raise ValueError(f"shard is damaged: there is no shard {index}/{count}")
        return header
