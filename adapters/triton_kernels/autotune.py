"""Runs every configuration of an autotuned kernel, since a GPU may choose any of them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from diffharness.cuda import CompileError, KernelFault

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

    def nans(self) -> int:
        """An element that no program wrote is one."""
        pairs = zip(self._bytes, self._dtypes, strict=True)
        return sum(
            int(torch.frombuffer(data, dtype=dtype, count=count).isnan().sum())
            for data, dtype in pairs
            if dtype.is_floating_point and dtype.itemsize > 1
            if (count := data.size // dtype.itemsize)
        )


@dataclass(frozen=True)
class _Trial:
    number: int
    config: Any
    nans: int
    #: The storages after the launch, and after the autotuner has cleaned up.
    result: list[bytes]
    left: list[bytes]


def run(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """As the first call for a key: trials on the arguments themselves, and then the launch."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    if len(configs) == 1 or kwargs.get("warmup"):
        _launch(tuner, configs[0], args, kwargs)
        return
    numbered = list(enumerate(_distinct(configs, tuner.arg_names)))
    if (asked := state.configuration()) is not None:
        first = asked % len(numbered)
        numbered = numbered[first:] + numbered[:first]
    storages = _Storages([*args, *kwargs.values()])
    each = _trials(tuner, numbered, storages, args, kwargs)
    trials = list(each) if asked is None else [next(each)]
    chosen, code = max(trials, key=lambda trial: trial.nans), tuner.base_fn.__code__
    for trial in trials:
        if next(t for t in [chosen, *trials] if t.result == trial.result) is trial is not chosen:
            state.differs(trial.number, f"{trial.config.kwargs} of {code.co_name}")
    storages.restore(chosen.left)
    _launch(tuner, chosen.config, args, kwargs, functools.partial(tuner.pre_hook, reset_only=True))
    if storages.saved() != chosen.result:
        raise KernelFault(
            f"autotune fault in {code.co_name}: the autotuner's trials change its result, as it "
            f"reads what it writes\n  at {code.co_filename}:{code.co_firstlineno}\n"
            "  Name that argument in restore_value or reset_to_zero.",
            kind="autotune",
            kernel=code.co_name,
            file=code.co_filename,
            line=code.co_firstlineno,
        )


def _trials(
    tuner: Any,
    numbered: Sequence[tuple[int, Any]],
    storages: _Storages,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Iterator[_Trial]:
    start, refusals = storages.saved(), []
    for number, config in numbered:
        storages.restore(start)
        try:
            _launch(tuner, config, args, kwargs, tuner.pre_hook)
        except CompileError as error:  # the autotuner passes over a failed static_assert
            if type(error.__cause__).__name__ != "StaticAssertion":
                raise
            refusals.append(error)
            state.forget(error)
            continue
        nans, result = storages.nans(), storages.saved()
        tuner.post_hook({**tuner.nargs, **kwargs, **config.all_kwargs()}, exception=None)
        yield _Trial(number, config, nans, result, storages.saved())
    if len(refusals) == len(numbered):
        raise refusals[-1]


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
