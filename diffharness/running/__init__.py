"""Running the matrix in parallel.

`run` deals case IDs to `lanes` and writes the records that come back. A lane is a process, `forked`
where that is safe, with a `bench` of its own: reference, judge and workers. Judging costs as much
as the calls do, so both are shared out, as is the search for `causes` at the end.
"""
