"""From a failing check to something that an author can act on.

When a finding first shows, `dumper` asks `history` whether it needs earlier calls, has `shrink`
cut it down by `steps`, and stores it with a `repro` script and an `exhibit` for the reports. So a
killed run has its dumps.

When all cases have run, `diagnose` looks for its cause, `by_hypothesis` or `by_model`, in the
results that the `rerunner` gets again. An op adds its own steps and `hypotheses`.
"""
