"""An unrelated project's tests, with pytest alone installed, and with our wheel beside it."""

import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from figure import Figure, python

ROOT = Path(__file__).parents[2]
PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
TESTS = 200

_IS_LOADED = """
def pytest_configure(config):
    assert config.pluginmanager.has_plugin("diffharness")
"""


def unrelated_run():
    with tempfile.TemporaryDirectory() as name:
        bare, source, ours, project = (Path(name, n) for n in ("bare", "source", "ours", "project"))
        _copy((path for name in PYTEST for path in _installed(name)), bare)
        parts = ("pyproject.toml", "README.md", "diffharness", "adapters", "cases", "reports")
        _copy((ROOT / part for part in parts), source)
        offline = ("--no-index", "--no-deps", "--no-build-isolation")
        python("-m", "pip", "install", *offline, f"--target={ours}", source)
        project.mkdir()
        tests = (f"def test_{n}():\n    assert sorted([{n}, 0])[0] == 0\n" for n in range(TESTS))
        (project / "test_it.py").write_text("\n".join(tests))

        def pytest(*sites):
            variables = {"PYTHONPATH": os.pathsep.join(map(str, sites))}
            variables["PYTHONDONTWRITEBYTECODE"] = ""
            return python("-S", "-m", "pytest", folder=project, **variables).cpu_seconds

        conftest = project / "conftest.py"
        conftest.write_text(_IS_LOADED)
        pytest(bare, ours)
        conftest.unlink()
        pairs = [(pytest(bare, ours), pytest(bare)) for _ in range(20)]
    with_plugin, without = map(min, zip(*pairs, strict=True))
    work = f"{TESTS} unrelated tests, with the plugin"
    yield Figure(work, with_plugin, "without it", without, at_most=1.05)


def _installed(name):
    found = metadata.distribution(name)
    tops = {file.parts[0] for file in found.files} - {"..", "__pycache__"}
    return [Path(found.locate_file(top)) for top in tops]


def _copy(paths, folder):
    folder.mkdir()
    for path in paths:
        (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
