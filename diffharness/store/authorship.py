"""Tells this user's own dumps from those that came from elsewhere, by a key that only they have."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import json
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_KEY_BYTES = 32

#: What is added to a dump after it is signed. `replay` runs none of it.
_UNSIGNED = ("signature", "cause", "extent")


def signature(document: Mapping[str, Any], buffers: Mapping[str, Any]) -> str | None:
    """Of `case.json` and the bytes of its arrays. None where no key can be kept."""
    if (key := _key()) is None:
        return None
    signed = {name: value for name, value in document.items() if name not in _UNSIGNED}
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in buffers.items()}
    return hmac.digest(key, json.dumps([signed, digests], sort_keys=True).encode(), "sha256").hex()


def is_own(document: Mapping[str, Any], buffers: Mapping[str, Any]) -> bool:
    right, found = signature(document, buffers), str(document.get("signature"))
    return right is not None and found.isascii() and hmac.compare_digest(right, found)


def _key() -> bytes | None:
    """It is not in the cache, which may be deleted, or shared between machines."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    path = Path(home, "diffharness", f"dumps-{os.getuid()}.key")
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            # It appears whole, for its owner alone, and the first of several processes wins.
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(secrets.token_bytes(_KEY_BYTES))
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, path)
        key = path.read_bytes()
        return key if path.stat().st_uid == os.getuid() and len(key) == _KEY_BYTES else None
    except OSError:
        return None
