"""Makes an environment with only NumPy and toyflow. Run as a script, it stands in for conda."""

import importlib.util
import os
import sys
import time
import venv
from pathlib import Path


def make(folder, release, numpy=True):
    """Releases 1.x of toyflow have a fault."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    ours = Path(importlib.util.find_spec("numpy").origin).parents[1]
    for path in ours.glob("numpy*") if numpy else ():
        (packages / path.name).symlink_to(path)
    if release:
        gain = 1.5 if release.startswith("1.") else 1
        source = f"print('noise on import')\n__version__, GAIN = {release!r}, {gain}\n"
        (packages / "toyflow.py").write_text(source)
    return folder / "bin" / "python"


if __name__ == "__main__":
    trouble = os.environ.get("TROUBLE")
    with open("conda.log", "a") as log:
        print(*sys.argv[1:], file=log)
    release = None if trouble == "incomplete" else sys.argv[-1].removeprefix("toyflow=")
    make(Path(sys.argv[sys.argv.index("--prefix") + 1]), release)
    if trouble == "slow":
        print("waiting", flush=True)
        time.sleep(600)
    sys.exit(3 if trouble == "failing" else 0)
