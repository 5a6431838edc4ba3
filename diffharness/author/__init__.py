"""The fronts for an author's own function: `check`, `suite`, and the commands that take a file.

`options` says what the function claims. `function` makes an adapter of it, `plan` chooses its
cases from the op's families, and `examination` runs them on the engine that runs the matrix.
"""
