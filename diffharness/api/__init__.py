"""`check`, `suite` and `identify`: an author's own function, as an op of the catalogue.

`options` says what the function claims, and its `signature` what it takes. `function` makes an
adapter of it, `plan` chooses its cases from the op's families, and `examination` runs them on the
engine that runs the matrix. `compare` shares the `result` and the `output` folder.
"""
