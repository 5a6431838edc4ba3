"""The built-in known divergences, and the models that reproduce them.

The entries are in the `.toml` files. One with `model = "paddle-roi:float-edges"` is matched by
`ROI` in `paddle.py`, run with its flaw "float-edges" on. A name of one word is its module's
`MODEL`. `roi.py` has the classic RoI kernels, which several frameworks copy, and `parts/` has what
models are made of.

A model makes every choice as the framework's kernel does. So it gives the faulty result bit for
bit, or within the slack of a sum's order, and no other. It is never used to judge a result right.
Users' files name models and flaws, so those names stay.
"""
