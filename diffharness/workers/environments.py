"""Where the environments that `diffharness setup` made are found.

Each is a folder NAME-RELEASE, or a link to one. It counts only once it has its stamp, which is
written last.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from .. import cache

STAMP = "diffharness-environment.json"

_RELEASE = re.compile(r"[0-9][0-9A-Za-z.+]{0,39}")


def root() -> Path:
    given = os.environ.get("DIFFHARNESS_ENVIRONMENTS")
    return Path(given).absolute() if given else cache.root() / "environments"


def is_release(text: str) -> bool:
    return bool(_RELEASE.fullmatch(text))


def python(name: str, release: str) -> str | None:
    if not is_release(release):
        return None
    folder = Path(os.path.realpath(root() / f"{name}-{release}"))
    return str(folder / "bin" / "python") if is_ready(folder) else None


def releases(name: str) -> list[str]:
    folders = sorted(os.listdir(root())) if os.path.isdir(root()) else []
    found = (each.removeprefix(f"{name}-") for each in folders if each.startswith(f"{name}-"))
    return [release for release in found if python(name, release)]


def is_ready(folder: Path) -> bool:
    is_whole = os.path.isfile(folder / STAMP) and os.path.isfile(folder / "bin" / "python")
    return is_whole and not is_unfinished(folder)


def unfinished_mark(folder: Path) -> Path:
    """It lies beside the folder, since conda makes an environment only in an empty one."""
    return folder.parent / f".{folder.name}.unfinished"


def is_unfinished(folder: Path) -> bool:
    return os.path.lexists(unfinished_mark(Path(os.path.realpath(folder))))
