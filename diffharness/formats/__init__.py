"""The files that are read and written: cases, known divergences, dumps, the output folder."""
