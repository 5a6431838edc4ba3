"""What the hooks share with the modules that they load later."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pytest

PREFIX = "diffharness-"

#: What a test has for the output folder. xdist sends it along as an attribute of its report.
SHARE = pytest.StashKey[str]()

#: The failing cases of the baseline, as JSON. The controller reads them before any test writes.
REPLAYS = pytest.StashKey[str]()


class FindingWarning(UserWarning):
    """Something to look at that does not fail the run."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    from ..errors import UsageError  # and with it difflib, which other projects' runs need not load

    try:
        yield
    except UsageError as error:
        pytest.exit(f"diffharness: {error}", returncode=2)
