"""The ops in JAX, compiled by `jax.jit` and differentiated by `jax.vjp`."""

from .adapter import JaxAdapter

__all__ = ["JaxAdapter"]
