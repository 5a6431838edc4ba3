"""From a failing check to something that an author can act on.

When a finding first shows, `dumper` asks `history` whether it needs earlier calls, has `shrink`
cut it down, and stores it with a `repro` script and an `exhibit` for the reports. When all cases
have run, `diagnose` tests `hypotheses` against them.
"""
