"""A run on disk, which is all that a report or a later run knows of it.

`results` writes it as it goes, with its `coverage`, and reads it back. `merge` puts shards
together, and `baseline` sets a run beside an earlier one.
"""
