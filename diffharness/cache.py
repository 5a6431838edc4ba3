"""Where compiled code is kept between runs."""

from __future__ import annotations

import os
from pathlib import Path


def root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("DIFFHARNESS_CACHE") or Path(home, "diffharness")).absolute()
