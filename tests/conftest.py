import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import diffharness
from diffharness import listeners
from diffharness.cuda import Unavailable
from diffharness.cuda.gpu import Driver

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What `diffharness setup` made for this user must not join the tests' runs.
os.environ["DIFFHARNESS_ENVIRONMENTS"] = os.devnull


class Shell:
    """Runs the command line in a scratch folder, with the faulty backends installed."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "diffharness-out"
        paths = [str(Path(__file__).parent / "plugins"), os.environ.get("PYTHONPATH")]
        self.env = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def start(self, *arguments, module="diffharness", **env):
        return subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env={**self.env, **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __call__(self, *arguments, status=0, **more):
        """What the command printed, having checked its exit status."""
        process = self.start(*arguments, **more)
        out, err = process.communicate(timeout=600)
        assert process.returncode == status, out + err
        assert "Traceback" not in err
        return err if status == 2 else out


@functools.cache
def why_no_gpu():
    try:
        Driver()
    except Unavailable as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture(autouse=True)
def _no_report_of_planted_faults():
    listeners.calls = None


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def compare():
    """Of two torch functions, unless it is told otherwise, and with no time spent on shrinking."""

    def run(fn, reference, *inputs, against="torch", **options):
        options = {"framework": "torch", "shrink": 0, **options}
        return diffharness.compare(fn, reference, inputs, reference_framework=against, **options)

    return run
