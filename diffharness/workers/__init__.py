"""Making a call, so that a crash or a hang is the outcome of that call alone.

An `executor` sends it over the `wire` to a `worker`, or makes it in this process. The worker may
run under another `interpreter`, such as one of the `environments` that `diffharness setup` made, so
its side needs only NumPy and Python 3.9. Its `session` ends with the harness.
"""
