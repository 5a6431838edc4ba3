"""Input past a limit is refused by the limit's name, in less memory than taking it would need."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import make

from diffharness import limits

ROOT = Path(__file__).parents[2]
CAP = 2**30

#: Prints what each statement of its input raises.
ATTEMPTS = """
import json, sys
from pathlib import Path
import numpy as np
import diffharness
from diffharness.store import dump, known_file, vectors
from diffharness.results import baseline, saved

huge = np.broadcast_to(np.float32(1), (2**16, 2**16))

def check(fn=lambda x, k: np.tril(x, k), **options):
    options = {"dtypes": "float32", "select": "*-own-*", "backward": False, **options}
    return diffharness.check("tril", fn, framework="numpy", shrink=0, **options)

def compare(fn, reference, x):
    return diffharness.compare(fn, reference, [x], framework="numpy")

said = {}
for name, source in json.load(sys.stdin).items():
    try:
        said[name] = str(eval(source))[:2000]
    except Exception as error:
        said[name] = f"{'refused' if isinstance(error, diffharness.UsageError) else 'bug'}: {error}"
print(json.dumps(said))
"""


def fill(*shape):
    return {"fill": 1, "shape": shape}


def roi(op, x, rois, bins, **more):
    return {"op": op, "x": x, "rois": rois, "output_size": bins, "spatial_scale": 1, **more}


def boxes(count, side):
    return {"fill": [0, 0, 0, side - 1, side - 1], "shape": [count, 5]}


ALIGN = {"sampling_ratio": 0, "aligned": True}
ZERO_STRIDES = {"type": "array", "dtype": "int8", "strides": [0, 0], "offset": 0, "base": "AA=="}

VECTORS = {
    "a huge fill": ({"op": "tril", "x": fill(2**15, 2**15)}, "array size"),
    "a huge empty array": ({"op": "tril", "x": fill(0, 2**20, 2**20)}, "array size"),
    "strides of 0": ({"op": "tril", "x": {**ZERO_STRIDES, "shape": [2**20] * 2}}, "array size"),
    "many large arrays": (
        roi("roi_pool", fill(1, 1, 1, 1), [fill(2**25, 4)] * 50, 1, layout="per_image"),
        "case size",
    ),
    "large figures": (
        {"op": "tril", "x": fill(2**14, 2**14), "y": fill(2**14, 2**14)},
        "case size",
    ),
    "many large RoIs": (
        roi("roi_pool", fill(1, 1, 2048, 2048), boxes(10**5, 2048), 1),
        "reference time",
    ),
    "many bins of a long map": (
        roi("roi_align", fill(1, 1, 1, 2**17), [[0, 0, 0, 2**17, 1]], [1, 2**17], **ALIGN),
        "reference memory",
    ),
}
VECTOR = "vectors.load([Path({!r})])".format
KNOWN = "known_file.load([Path({!r})], built_in=False)".format
CASES = {
    **{name: (VECTOR(f"{name}.json"), limit) for name, (_, limit) in VECTORS.items()},
    "a long file": (VECTOR("long"), "file size"),
    "an endless file": (KNOWN("/dev/zero"), "file size"),
    "a file of tiny values": (VECTOR("values.json"), "values in a file"),
    "deep JSON": (VECTOR("deep-80.json"), "recursion depth"),
    "very deep JSON": (VECTOR("deep-100000.json"), "recursion depth"),
    "very deep TOML": (KNOWN("deep.toml"), "recursion depth"),
    "many large examples": (KNOWN("many.toml"), "case size"),
    "a case file": ("check(cases='a huge fill.json')", "array size"),
    "a case's array": ("check(cases={'x': huge[::-1]})", "array size"),
    "a case's fill": ("check(cases={'x': {'fill': 1, 'shape': [2**15] * 2}})", "array size"),
    "an input to compare": ("compare(abs, abs, huge)", "array size"),
    "a long run.json": ("saved.SavedRun.read(Path('run.json'))", "file size"),
    "a long result": ("saved.SavedRun.read(Path('results.jsonl'))", "line length"),
    "a baseline's dump": ("baseline.Baseline(Path('arrays.npz'))", "dump size"),
    "a baseline's text": ("baseline.Baseline(Path('dump.txt'))", "file size"),
    "a dump that inflates": ("dump.read(next(Path('inflating/failures').iterdir()))", "dump size"),
}
OTHERS = {
    "compare": "compare(lambda x: huge, abs, np.ones(2))",
    "reference": "compare(abs, lambda x: huge, np.ones(2))",
    "check": "check(lambda x, k: huge if x.shape == (1, 1) else np.tril(x, k), cases={'x': [[1]]})",
    "memory": VECTOR("allowed.json"),
}


def lengthen(path):
    """With zeros that take no room on the disk."""
    with path.open("ab") as file:
        file.truncate(2**32)


def capped(*arguments):
    """Not through `preexec_fn`, which would fork a process that has JAX's threads."""
    return ["prlimit", f"--as={CAP}", sys.executable, *arguments]


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (document, _) in VECTORS.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    lengthen(folder / "long")
    (folder / "values.json").write_text('{"x": [' + "[]," * 2**23 + "[]]}")
    for depth in (80, 100_000):
        (folder / f"deep-{depth}.json").write_text('{"x": ' + "[" * depth + "]" * depth + "}")
    (folder / "deep.toml").write_text("x = " + "[" * 100_000)
    entry = "[[divergence]]\nexample.x = { fill = 1, shape = [8192, 8192] }\n"
    (folder / "many.toml").write_text("version = 1\n" + entry * 100)
    (folder / "allowed.json").write_text(json.dumps({"op": "tril", "x": fill(2**14, 2**14)}))
    for name in ("run.json", "results.jsonl", "arrays.npz", "dump.txt", "inflating"):
        shutil.copytree(ROOT / "tests" / "stored" / "0.3" / "run", folder / name)
        for path in (folder / name).rglob(name):
            lengthen(path)
    with zipfile.ZipFile(next(folder.glob("inflating/*/*/buffers.npz")), "a") as archive:
        archive.writestr("9.npy", b"")
        archive.getinfo("9.npy").file_size = 2**32
    sources = {name: source for name, (source, _) in CASES.items()} | OTHERS
    done = subprocess.run(
        capped("-c", ATTEMPTS),
        input=json.dumps(sources),
        cwd=folder,
        capture_output=True,
        text=True,
    )
    shutil.rmtree(folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_by_name(said, name):
    assert re.match(f"refused: .* is past the limit on {CASES[name][1]}, [0-9]", said[name])


@pytest.mark.parametrize("name", ["compare", "reference", "check"])
def test_a_huge_result_is_not_copied(said, name):
    assert "past the limit on array size" in said[name]
    assert not said[name].startswith("bug")


def test_too_little_memory_within_the_limits_is_said(said):
    assert said["memory"].startswith("refused: vectors allowed.json: x: there is not enough memory")


def test_a_judge_without_enough_memory_ends_the_run_clearly(shell):
    side = 2**12
    vector = roi("roi_align", fill(1, 1, 1, side), [[0, 0, 0, side, 1]], [1, side], **ALIGN)
    vector |= {"dtype": "float32", "y": fill(1, 1, 1, side)}
    (shell.folder / "v.json").write_text(json.dumps(vector))
    command = capped("-m", "diffharness", "run", "--backend=numpy", "--vectors=v.json")
    done = subprocess.run(command, cwd=shell.folder, capture_output=True, text=True)
    assert done.returncode == 2
    assert "there is not enough memory" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("op", ["roi_align", "roi_pool", "roi_max_align"])
def test_a_detectors_call_is_within_the_limits(op):
    x = np.broadcast_to(np.float32(1), (1, 256, 200, 272))
    assert make(op, x, [[0, 0, 0, 100, 100]] * 1000, 7).call.inputs["rois"].shape == (1000, 5)


def test_the_docs_state_each_limit():
    text = (ROOT / "docs" / "formats.md").read_text("utf-8")
    raised = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
    for limit in (each for each in vars(limits).values() if isinstance(each, limits.Limit)):
        power = "2" + str(limit.most.bit_length() - 1).translate(raised)
        assert re.search(rf"^\| {limit.name} \| ({power}|{limit.most}) {limit.unit}", text, re.M)
