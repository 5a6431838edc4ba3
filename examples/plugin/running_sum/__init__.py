"""`running_sum(x, reverse)`: the sums so far along the last axis."""

from diffharness import AdapterSpec

ACCUMULATE = AdapterSpec("running_sum.backend:Accumulate")
