"""Writes docs/conventions.md and docs/faults.md: `python -m docs.generate`."""
