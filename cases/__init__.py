"""Case families, outside vectors and known divergences.

Internal: they are reached through entry points, and no name here is a promise.
"""

from pathlib import Path

VECTORS = Path(__file__).parent / "vectors"
KNOWN = Path(__file__).parent / "known"
