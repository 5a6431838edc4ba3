"""The declared ops of the examples, each with its right implementation, for `run --ops`."""

import sys
from pathlib import Path

import diffharness

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

from test_declared_ops import PAIRS

for name, pair in PAIRS.items():
    globals()[f"test_{name}"] = diffharness.suite(*pair, framework="torch")
