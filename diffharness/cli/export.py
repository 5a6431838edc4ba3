"""`diffharness export`: a forward finding as a test that another project can run as it is."""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from .. import registry
from ..errors import Unsupported, UsageError
from ..plan import options
from ..spec.case import arrays_of
from ..spec.op import conventions_of
from ..store import dump

HELP = "write a forward finding as a one-node ONNX model with its test data"


def declare(add: Callable[..., object]) -> None:
    add("dump", type=Path, metavar="DUMP", help="a folder in failures/")
    add("--out", type=options.folder, required=True, metavar="DIR", help="where the model goes")


def main(arguments: argparse.Namespace) -> int:
    stored = dump.read(arguments.dump)
    problem = f"cannot export {arguments.dump}"
    if stored.check != "forward":
        raise UsageError(
            f"{problem}: it is a finding of the {stored.check} check, "
            "and ONNX's test data holds only a valid forward call."
        )
    failure = stored.shrunk or stored
    call = failure.case.call
    if stored.case.op:
        raise UsageError(f"{problem}: only a finding of a RoI or index op can be.")
    conventions = {**conventions_of(registry.op(call.op), stored.conventions), **call.conventions}
    exporters = registry.load("exporters")
    if "onnx" not in exporters:
        raise UsageError(f"{problem}: the exporter is not registered. Install diffharness again.")
    try:
        files = exporters["onnx"](call, conventions)
    except Unsupported as error:
        raise UsageError(f"{problem}: {error}.") from error
    _write(arguments.out, files)
    which = "shrunk input" if stored.shrunk else "input as found"
    print(f"Wrote the {which} of {stored.finding}, with the right answer, to {arguments.out}:")
    print(*(f"  {name}" for name in files), sep="\n")
    if not all(each.flags.c_contiguous for each in arrays_of(failure.case.up_to("forward"))):
        print("The input was not contiguous, and ONNX stores no strides.")
    if stored.shrunk and stored.shrunk.earlier:
        print("The finding showed only after earlier calls, which the model does not make.")
    return 0


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """All the files or none, and none in the place of another or among another's test data."""
    for name in dict.fromkeys(Path(name).parts[0] for name in files):
        if os.path.lexists(folder / name):
            raise UsageError(f"{folder / name} is in the way. Move it, or give another --out.")
    try:
        with contextlib.ExitStack() as undo:
            for path, data in ((folder / name, data) for name, data in files.items()):
                for parent in (each for each in reversed(path.parents) if not each.is_dir()):
                    parent.mkdir()
                    undo.callback(parent.rmdir)
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(data)
            undo.pop_all()
    except OSError as error:
        place = error.filename or folder
        raise UsageError(f"cannot write {place}: {error.strerror}. Give another --out.") from error
