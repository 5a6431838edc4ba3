"""Runs every configuration of an autotuned kernel, since a GPU may choose any of them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from diffharness.cuda import CompileError, KernelFault
from diffharness.dtypes import Array

from ..emulation import state
from . import buffers


class _Storages:
    def __init__(self, arguments: Sequence[Any]) -> None:
        tensors = {each.untyped_storage(): each for each in buffers.tensors_in(arguments)}
        self._dtypes = [tensor.dtype for tensor in tensors.values()]
        self._bytes = [buffers.bytes_of(buffers.region_of(each, 1, "")) for each in tensors]

    def saved(self) -> list[bytes]:
        return [each.tobytes() for each in self._bytes]

    def restore(self, saved: Sequence[bytes]) -> None:
        for memory, data in zip(self._bytes, saved, strict=True):
            if memory.tobytes() != data:
                memory[:] = np.frombuffer(data, np.uint8)

    def numbers(self, results: Sequence[Sequence[bytes]]) -> Array:
        """A row for each result, of the storages in which they differ."""
        parts = [np.zeros((len(results), 0))]
        for dtype, versions in zip(self._dtypes, zip(*results, strict=True), strict=True):
            if len(set(versions)) > 1:
                count = len(versions[0]) // dtype.itemsize
                rows = [torch.frombuffer(bytearray(v), dtype=dtype, count=count) for v in versions]
                parts.append(torch.stack(rows).double().numpy())
        return np.concatenate(parts, axis=1)


def run(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """As the first call for a key: trials on the arguments themselves, and then the launch."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    if len(configs) == 1 or kwargs.get("warmup"):
        _launch(tuner, configs[0], args, kwargs)
        return
    storages = _Storages([*args, *kwargs.values()])
    start, trials, refusal = storages.saved(), [], None
    for config in _distinct(configs, tuner.arg_names):
        storages.restore(start)
        try:
            _launch(tuner, config, args, kwargs, tuner.pre_hook)
        except CompileError as error:  # the autotuner passes over a failed static_assert
            if type(error.__cause__).__name__ != "StaticAssertion":
                raise
            refusal = error
            state.forget(error)
            continue
        result = storages.saved()
        tuner.post_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, exception=None)
        trials.append((config, result, storages.saved()))
    if refusal and not trials:
        raise refusal
    config, result, left = trials[_most_suspect(storages.numbers([t[1] for t in trials]), start)]
    storages.restore(left)
    _launch(tuner, config, args, kwargs, lambda named: tuner.pre_hook(named, reset_only=True))
    if storages.saved() != result:
        code = tuner.base_fn.__code__
        raise KernelFault(
            f"autotune fault in {code.co_name}: the autotuner's trials change its result, as it "
            f"reads what it writes\n  at {code.co_filename}:{code.co_firstlineno}\n"
            "  Name that argument in restore_value or reset_to_zero.",
            kind="autotune",
            kernel=code.co_name,
            file=code.co_filename,
            line=code.co_firstlineno,
        )


def _distinct(configs: Sequence[Any], parameters: Sequence[str]) -> list[Any]:
    """Those that differ only in their warps or stages give one same result here."""

    def key(config: Any) -> str:
        own = {name: value for name, value in config.all_kwargs().items() if name in parameters}
        return repr((config.kwargs, own, config.pre_hook))

    return list({key(config): config for config in configs}.values())


def _launch(
    tuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any], *hooks: Any
) -> None:
    tuner.best_config = config
    for hook in filter(None, [config.pre_hook, *hooks]):
        hook({**tuner.nargs, **kwargs, **config.all_kwargs()})
    try:
        tuner.fn.run(*args, **kwargs, **config.all_kwargs())
    except KernelFault as fault:
        fault.args = (f"{fault}\n  in the configuration {config.kwargs}",)
        raise


def _most_suspect(results: Array, start: Sequence[bytes]) -> int:
    """The caller can judge only one: that with the most NaN, which an unwritten element is.

    Otherwise it is one of two that are far apart. If any is far from right, one of these is. The
    inputs decide between them, and so other inputs try the other.
    """
    nans = np.isnan(results).sum(axis=1)
    if nans.min() < nans.max():
        return int(nans.argmax())
    finite = np.nan_to_num(results, posinf=1e200, neginf=-1e200)
    first = int(abs(finite - finite[0]).sum(axis=1).argmax())
    second = int(abs(finite - finite[first]).sum(axis=1).argmax())
    return second if zlib.crc32(b"".join(start)) & 1 else first
