"""Running the matrix in parallel.

`run` deals case IDs to a `pool` of processes, `forked` where that is safe, and writes the records
that come back. Each process has a `runner` of its own: reference, judge and workers. Judging costs
as much as the calls do, so both are shared out, as is the search for `causes` at the end.
"""
