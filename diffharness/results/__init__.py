"""A run on disk, which is all that a report or a later run knows of it.

`restart` takes over the last run's folder. `writer` writes the new one as it goes, with its
`header` and `coverage`, and `saved` reads it back. `merge` puts shards together, and `baseline`
sets a run beside an earlier one.
"""
