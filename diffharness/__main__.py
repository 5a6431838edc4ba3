"""The start of the command line, which comes before NumPy has loaded."""

import os
import sys
from collections.abc import Callable

from .cli import guard


def main() -> int:
    return guard.run(_load)


def _load() -> Callable[[], int]:
    from .run.forked import ONE_THREAD

    # With no threads of NumPy's, this process can fork its pool. An author's function is not to
    # inherit the limit.
    added = {name: value for name, value in ONE_THREAD.items() if name not in os.environ}
    os.environ.update(added)
    import numpy  # noqa: F401

    for name in added:
        del os.environ[name]
    from .cli.main import main

    return main


if __name__ == "__main__":
    sys.exit(main())
