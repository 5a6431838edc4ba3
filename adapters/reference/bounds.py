"""What the bounds of all ops share."""

# With `UNDERFLOW`, the causes into which every bound is divided.
COORDINATES = "coordinates"
SUMMATION = "summation"

#: Roundings on the way of one term, besides the additions: the product of two weights and a value
#: (two), and a division for each axis and for a tie, each done as a reciprocal (two each).
TERM_ROUNDINGS = 8
