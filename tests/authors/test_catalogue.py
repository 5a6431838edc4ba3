"""`check` against the fault catalogue.

The right ones and every 24th fault get all the cases of the default options. The other faults get
those among them that they need. With CATALOGUE_SEEDS=0,1,2 all get all, on each of those seeds.
"""

import os
import runpy
import sys

import pytest
from catalogue.entries import FAULTS, RIGHT

import diffharness

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:author")
SEEDS = [int(seed) for seed in os.environ.get("CATALOGUE_SEEDS", "0").split(",")]
IN_FULL = set(FAULTS if "CATALOGUE_SEEDS" in os.environ else list(FAULTS)[::24])


class Author:
    """An author's folder with one file in it, which is imported afresh each time."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, source):
        (self.folder / "author.py").write_text(source)
        sys.modules.pop("author", None)

    def check(self, entry, seed, **narrowing):
        self.write(entry.source())
        import author

        given = {"framework": entry.framework, "backward": getattr(author, "backward", None)}
        # More time to shrink than by default, so that the test does not depend on the machine's.
        options = {"shrink": 300, **given, **narrowing, **entry.options}
        return diffharness.check(entry.op, author.forward, seed=seed, **options)

    def passes(self, script, source):
        self.write(source)
        (self.folder / "repro.py").write_text(script)
        try:
            runpy.run_path(str(self.folder / "repro.py"))
        except (NameError, SyntaxError, ImportError):
            raise
        except Exception:
            return False
        return True


@pytest.fixture
def author(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Author(tmp_path)


def needed(entry):
    return {"dtypes": entry.dtype, "select": None if entry.sized else "*-tiny-*"}


def is_small(finding):
    x, rois = finding.call.inputs["x"], finding.call.inputs.get("rois")
    return x.size <= 16 if rois is None else len(rois) <= 1 and max(x.shape[2:]) <= 4


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_one_passes(name, seed, author):
    result = author.check(RIGHT[name], seed)
    assert result.ok, result
    assert not result.findings, result
    assert result.counts["pass"] > 0.95 * sum(result.counts.values())


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_shrunk_explained_and_scripted(name, seed, author):
    entry = FAULTS[name]
    result = author.check(entry, seed, **({} if name in IN_FULL else needed(entry)))
    print(result)
    assert not result.ok
    first = next(finding for finding in result.findings if finding.fails)
    assert entry.sized or is_small(first) == entry.small
    assert entry.clue in " ".join(first.clues)
    if entry.cause:
        assert entry.cause in first.cause
    else:  # so an entry cannot be less than the checker says of it
        assert first.cause is None or entry.also or first.cause.endswith("right on these inputs")
    allowed = [*filter(None, [entry.cause]), *entry.also]
    for finding in result.findings:
        # Of a backward that alone is wrong, that much is always true.
        is_plain = finding.cause is None or finding.cause.endswith("which is right on these inputs")
        assert is_plain or any(words in finding.cause for words in allowed), finding.cause
        assert "diffharness" not in finding.repro
        assert not author.passes(finding.repro, entry.source()), finding.repro
        assert author.passes(finding.repro, entry.source(right=True)), finding.repro


def test_how_much_of_the_catalogue_is_shrunk_and_named():
    """Each entry is held to its own word above."""
    assert len(FAULTS) >= 40
    unsized = [entry for entry in FAULTS.values() if not entry.sized]
    assert sum(entry.small for entry in unsized) >= 0.9 * len(unsized)
    assert sum(bool(entry.cause) for entry in unsized) >= 0.5 * len(unsized)
