"""Two ways to make a call, behind one interface.

`Worker` runs an adapter in a process of its own, so a crash or a hang is the outcome of one call.
`InProcess` takes any adapter object and promises no isolation. Both hand the adapter a private
copy of the inputs, with the same strides.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from .. import codec
from ..adapter import Adapter, AdapterSpec, Call, Support
from ..dtypes import Array
from ..errors import MissingFramework, UnknownName, UsageError
from . import interpreter, wire, worker
from .session import Session

#: Seconds for a framework to import. `--timeout` is for calls alone.
_STARTUP_SECONDS = 600.0

_LOG_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Returned:
    results: Sequence[Array]
    #: The inputs that the call wrote to.
    changed: Sequence[str]
    #: The results of those `variants` of the call that gave other ones.
    variants: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    #: Why right results would show nothing, if so.
    doubt: str = ""


@dataclass(frozen=True)
class Raised:
    exception: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Crashed:
    #: "timeout", "exit", a signal's name or the kind of a device fault.
    cause: str
    message: str
    #: The last that the worker printed.
    log: str


Outcome = Returned | Raised | Crashed


@dataclass(frozen=True)
class Description:
    """What an adapter says of itself."""

    versions: Mapping[str, str]
    supports: Mapping[str, Mapping[str, Support]]
    absent_devices: Mapping[str, str]
    #: For an op that is a plain function of a framework: the fields of its `Origin`.
    functions: Mapping[str, Mapping[str, Any]]


class Executor(Protocol):
    def describe(self) -> Description: ...

    def run(
        self,
        call: Call,
        device: str,
        grad_outputs: Sequence[Array] | None = None,
        harmless: Sequence[str] = (),
    ) -> Outcome:
        """The forward call, or the backward one if there are upstream gradients.

        `harmless` has the places of races that are let pass.
        """

    def preamble(self) -> list[str]: ...

    def close(self) -> None: ...


class InProcess:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def describe(self) -> Description:
        return _description(worker.describe(self._adapter))

    def run(
        self,
        call: Call,
        device: str,
        grad_outputs: Sequence[Array] | None = None,
        harmless: Sequence[str] = (),
    ) -> Outcome:
        request = codec.copy(_request(call, device, grad_outputs, harmless))
        return _outcome(codec.copy(worker.answer(self._adapter, request)))

    def preamble(self) -> list[str]:
        return []

    def close(self) -> None:
        pass


class Worker:
    """An adapter in a spawned process, which starts at once and again after each crash."""

    def __init__(
        self,
        label: str,
        spec: AdapterSpec,
        timeout: float,
        *arguments: str,
        python: str | None = None,
    ) -> None:
        """`python` is another interpreter than ours."""
        self._python = python
        self._label, self._spec, self._timeout, self._arguments = label, spec, timeout, arguments
        self._description: Description | None = None
        self._spawn()

    def describe(self) -> Description:
        """Waits for the adapter to load."""
        if self._process.returncode is not None:
            self._spawn()
        if self._description is None:
            reply = self._exchange(None, _STARTUP_SECONDS)
            if isinstance(reply, Crashed) or "exception" in reply:
                self.close()
                raise self._startup_error(reply)
            self._description = _description(reply)
        return self._description

    def run(
        self,
        call: Call,
        device: str,
        grad_outputs: Sequence[Array] | None = None,
        harmless: Sequence[str] = (),
    ) -> Outcome:
        self.describe()
        self._log.truncate(0)
        reply = self._exchange(_request(call, device, grad_outputs, harmless), self._timeout)
        if isinstance(reply, Crashed):
            return reply
        if reply.get("fatal"):
            self.close()
        return _outcome(reply)

    def close(self) -> None:
        self._process.end()
        self._channel.close()
        self._log.close()

    def preamble(self) -> list[str]:
        """What a script needs before it can import the adapter."""
        return interpreter.preamble(self._python, self._spec) if self._python else []

    def _spawn(self) -> None:
        # -P: a jax.py in the working folder must not stand in for the framework.
        command, variables = [sys.executable, "-P", "-m", worker.__name__], dict(os.environ)
        if self._python:
            command = interpreter.command(self._python, self._spec)
            variables = interpreter.variables(self._python)
        self._description = None
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115 (see close)
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._process = Session(
                [*command, str(theirs.fileno()), self._spec.target, *self._arguments],
                stdout=self._log,
                stderr=self._log,
                env={**self._spec.environment, **variables},
                pass_fds=[theirs.fileno()],
            )

    def _exchange(self, request: Any, timeout: float) -> Mapping[str, Any] | Crashed:
        self._channel.settimeout(timeout)
        try:
            if request is not None:
                for piece in wire.pack(request):
                    if piece.nbytes:
                        self._channel.sendall(piece)
            reply: Mapping[str, Any] = wire.unpack(self._channel.recv_into)
            return reply
        except TimeoutError:
            self._process.end()
            return self._crashed("timeout", f"no answer in {timeout:g} seconds")
        except (EOFError, ConnectionError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)  # its own status says more than that of our SIGKILL
            status = self._process.end()
            if status >= 0:
                return self._crashed("exit", f"the worker exited with status {status}")
            name = {-each: each.name for each in signal.Signals}.get(status, "signal")
            return self._crashed(name, f"the worker was killed by {name}")

    def _crashed(self, cause: str, message: str) -> Crashed:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        log = self._log.read().decode(errors="replace")
        self.close()
        return Crashed(cause, message, log)

    def _startup_error(self, reply: Mapping[str, Any] | Crashed) -> UsageError:
        remedy = f" Install it with: {self._spec.install}" if self._spec.install else ""
        problem, where = f"backend {self._label!r} failed to load", ""
        if self._python:
            remedy, where = "", f" for {self._python}"
            problem += f" under {self._python}"
        if isinstance(reply, Crashed):
            return UsageError(f"{problem}: {reply.message}.\n{reply.log}".rstrip())
        if reply["exception"] == MissingFramework.__name__:
            return MissingFramework(f"backend {self._label!r} cannot run here: {reply['message']}")
        if reply["exception"] in (UsageError.__name__, UnknownName.__name__):
            return UsageError(reply["message"])
        if reply["module"] in self._spec.requires:
            return MissingFramework(
                f"backend {self._label!r} needs {reply['module']}, "
                f"which is not installed{where}.{remedy}"
            )
        return UsageError(f"{problem}: {reply['exception']}: {reply['message']}.{remedy}")


def _request(
    call: Call, device: str, grad_outputs: Sequence[Array] | None, harmless: Sequence[str]
) -> dict[str, Any]:
    grads = None if grad_outputs is None else list(grad_outputs)
    return {"call": vars(call), "device": device, "grad_outputs": grads, "harmless": list(harmless)}


def _outcome(reply: Mapping[str, Any]) -> Outcome:
    if "fault" in reply:
        return Crashed(reply["fault"], reply["message"], "")
    if "exception" in reply:
        return Raised(reply["exception"], reply["message"], reply["traceback"])
    return Returned(reply["results"], reply["changed"], reply["variants"], reply["doubt"])


def _description(reply: Mapping[str, Any]) -> Description:
    supports = {
        device: {op: Support(**fields) for op, fields in ops.items()}
        for device, ops in reply["supports"].items()
    }
    return Description(reply["versions"], supports, reply["absent_devices"], reply["functions"])
