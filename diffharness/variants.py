"""Other ways to make the same call, in which a right function gives the same result."""

TRACKED = "tracked"
INTERLEAVED = "interleaved"

#: For each variant and check: when a failure of that variant alone shows.
WHEN = {
    (TRACKED, "forward"): "when the call is differentiated",
    (INTERLEAVED, "forward"): "when another call is made before the result is read",
    (INTERLEAVED, "backward"): "when another forward call comes before the backward",
}
