"""`compare` and `check_backward`: the checks for an op that is not in the catalogue.

Nothing is known of the op, so its bounds are estimated from a fixed number of calls:

- `oracle` runs the reference, or the function itself, as precisely as it can be run.
- `survey` measures how the results respond to rounding, and `estimate` makes bounds of that.
- `forward` and `backward` judge `elements` against these bounds. A `gradient` is also judged by
  its sums along `directions`, which is all that `differences` can give of it.
- `examination` makes the calls in order, each a `trial`, and `report` turns them into a `Result`.

Start at `api`.
"""
