"""The Python calls: thin fronts that build an op, its cases and a backend for the one engine.

`function` makes an adapter of an author's function, by its `signature`. An `examination` runs cases
on it, and gives a `result` and perhaps an `output` folder.

For `check`, `suite` and `identify`, the `options` say what the function claims, and a `plan` takes
its cases from the op's families in the `catalogue`. For `compare` and `check_backward`, what is
`given` makes a `function_op` and its cases.
"""
