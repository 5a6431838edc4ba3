"""From a run's options to its cases and its backends.

The command line and pytest declare the same `options`, which fill in `settings`. From those,
`selection` lists case IDs, a tier's being the rows that `covering` chooses, and `startup` starts
the backends under their `labels`. A case is built from its ID and the seed only where it runs.
"""
