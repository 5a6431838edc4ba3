"""Seeing a function's steps, so that they can run in float64 with simulated rounding.

Each framework has a table of the kind of each step, and an interpreter. torch records a tape, JAX
gives a jaxpr, and NumPy hands each call to an array class of ours.
"""
