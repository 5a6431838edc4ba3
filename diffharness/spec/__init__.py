"""What is tested: an `op`, a `case` of it, and the `matrix` of cases that its families span.

`shapes` gives the results of a call their shapes, and `validation` helps an op to refuse a call.
"""
