"""A run on disk, which is all that a report or a later run knows of it.

`writer` writes it as it goes, with its `coverage`, and `results` reads it back. `merge` puts shards
together, and `baseline` sets a run beside an earlier one.
"""
