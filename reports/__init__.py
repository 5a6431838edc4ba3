"""The reports. Internal: they are reached through entry points, and no name here is a promise.

Each `render` is given a saved run and reads nothing else. `findings`, `outcome`, `releases` and
`dumps` decide what is said, so that `terminal`, `html`, `junit` and `markdown` cannot disagree.
"""
