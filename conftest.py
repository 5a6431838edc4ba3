"""Makes `pytest cases -n auto` run the matrix."""

import os

pytest_plugins = ["diffharness.pytest_matrix"]

# xdist's workers are the parallelism, so the reference's matrix products get one thread each.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
