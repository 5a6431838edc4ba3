"""The output folder of an earlier command, made once and copied for each test that needs it."""

import shutil
import tempfile
from pathlib import Path

from support import PLAIN

_KEPT = tempfile.TemporaryDirectory()
_made = {}


def earlier(shell, *arguments):
    """As if the test had run this command, or else one case that passes."""
    arguments = arguments or ("run", "--backend=numpy", f"--case={PLAIN}")
    if arguments in _made:
        shutil.copytree(_made[arguments], shell.out)
    else:
        shell(*arguments)
        _made[arguments] = shutil.copytree(shell.out, Path(_KEPT.name, str(len(_made))))
