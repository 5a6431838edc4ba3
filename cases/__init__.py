"""Case families, outside vectors and known divergences."""

from pathlib import Path

VECTORS = Path(__file__).parent / "vectors"
KNOWN = Path(__file__).parent / "known"
