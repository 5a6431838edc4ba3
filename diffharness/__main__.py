"""The start of the command line, which comes before NumPy has loaded."""

import os
import sys
from collections.abc import Callable

from .cli import guard

#: Jobs are the parallelism, so the reference's matrix products get one thread each.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def main() -> int:
    return guard.run(_load)


def _load() -> Callable[[], int]:
    # With no threads of NumPy's, this process can fork its lanes. An author's function is not to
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
