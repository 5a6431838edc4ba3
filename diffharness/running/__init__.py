"""Running the matrix: lanes in parallel, each with a bench of its own."""
