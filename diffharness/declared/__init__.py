"""Ops that are made of a reference function.

An `oracle_op` takes its values, gradients and bounds from the reference. For `compare`, that and
the `given` inputs are all. A `declaration` also has a `description` of its inputs, written in a
`notation` or `inferred` from examples. From that follow the `sizes` and `values` of its cases, its
`families`, the `steps` that shrink a failure, and the `clues` to it.
"""
