"""The built-in ops, each with its NumPy reference, its shrinking steps and its hypotheses.

`roi` has the ops that compute, and `index` those that only select and copy. Both judge the
gradient of a maximum by `subgradient`.
"""
