"""From one concrete case on one backend to its records, whatever the source of the case.

The `loop` has the `backend` make the calls that it supports, the `judge` weigh each outcome
against the reference, and `known` say whether an examined divergence accounts for a finding, by
its `footprint`. A verdict comes with its `evidence`. `half` is the judge where half arithmetic is
allowed.
"""
