"""Vectors, known divergences and case files, as people write and save them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import PLAIN, Altered, build, run, times, verdicts

import diffharness
from diffharness import codec, registry
from diffharness.errors import DamagedFile
from diffharness.store import known_draft, known_file, vectors

CASE = {
    "version": 1,
    "op": "roi_pool",
    "dtype": "float32",
    "layout": "batched",
    "x": {"values": ["-inf", 5, 2], "shape": [1, 1, 1, 3], "dtype": "float32"},
    "rois": [[0, 0, 0, 2, 0]],
    "output_size": {"type": "tuple", "value": [1, {"type": "int32", "value": 1}]},
    "spatial_scale": 1,
    "grad_y": {"fill": 2, "shape": [1, 1, 1, 1]},
}
VECTOR = {
    **CASE,
    "conventions": {"box_end": "inclusive"},
    "asks": {"rounding": "half_away"},
    "forward_atol": 0.5,
    "y": [[[[5]]]],
}
KNOWN = """version = 1
[[divergence]]
name = "gain"
cause = "a gain"
backend = "tested"
versions = ""
ops = ["roi_align"]
dtypes = ["float32"]
devices = ["cpu"]
checks = ["forward"]
symptoms = ["value"]
error = [0.4, 0.6]
[divergence.where]
geometry = ["inside"]
[divergence.example]
op = "roi_align"
dtype = "float32"
x = { values = [1, -1], shape = [1, 1, 1, 2] }
rois = [[0, 0, 0, 2, 1]]
output_size = [1, 2]
spatial_scale = { type = "float32", value = 1 }
sampling_ratio = 1
aligned = true
"""
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "upper": lambda text: text.upper().replace("TRUE", "true").encode(),
    "title": lambda text: text.title().replace("True", "true").encode(),
}


def write(path, document):
    path.write_text(json.dumps(document, indent=1))
    return path


def stored(cases):
    return [vectors.write_stored(case, codec.put_inline) for case in cases]


def line_of(word, text):
    return text[: text.index(word)].count("\n") + 1


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_vector_loads_the_same(tmp_path, save):
    plain = write(tmp_path / "v.json", VECTOR)
    (folder := tmp_path / "other").mkdir()
    (folder / "v.JSON").write_bytes(save(plain.read_text()))
    (folder / "._v.json").write_bytes(b"\0\5\26\7")  # macOS leaves these
    assert stored(vectors.load([folder])) == stored(vectors.load([plain]))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_known_divergence_matches_the_same(tmp_path, save):
    (tmp_path / "known.toml").write_bytes(save(KNOWN))
    entries = known_file.load([tmp_path / "known.toml"], built_in=False)

    def is_known(gain, case_id):
        return bool(run(Altered(after=times(gain)), [build(case_id)], known=entries)[0].known)

    assert is_known(1.5, PLAIN)
    assert not is_known(2, PLAIN)
    assert not is_known(1.5, PLAIN.replace("inside", "across"))


def test_entries_may_differ_in_case_and_the_headers_of_one_may_not():
    second = KNOWN.partition("\n")[2].replace("[divergence", "[Divergence").replace("gain", "b")
    assert [entry.name for entry in known_file.parse(KNOWN + second)] == ["gain", "b"]
    with pytest.raises(ValueError, match="spell that word in the same letter case"):
        known_file.parse(KNOWN.replace("[[divergence", "[[Divergence"))


def test_the_text_of_a_cause_is_left_as_it_is():
    cause = "as in\n[[Divergence]]\n[DIVERGENCE.example]"
    (entry,) = known_file.parse(KNOWN.replace('"a gain"', f'"""{cause}"""'))
    assert entry.cause == cause


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["value"]', '["valeu"]', "line 11: .*symptom 'valeu'. Did you mean 'value'"),
        ('["value"]', '["value", "wrong-values"]', "unknown symptom 'wrong-values'"),
        ('["value"]', '["value", "RuntimError"]', "Did you mean 'RuntimeError'"),
        ('["inside"]', '["insde"]', "line 14: .*value of geometry 'insde'. Did you mean 'inside'"),
        ('geometry = ["inside"]', 'family = ["tinny"]', "Did you mean 'tiny'"),
        ('["cpu"]', '["cdua"]', "Did you mean 'cuda'"),
        ('["cpu"]', '["cpuu"]', "Did you mean 'cpu'"),
        ('["value"]', '["nann"]\nmessage = ""', "Did you mean 'nan'"),
        ('["value"]', '["error"]', "unknown symptom 'error'"),
        ("[1, 1, 1, 2]", "2", "shape is a list"),
        ('["cpu"]', '["cup"]', "Did you mean 'cpu'"),
        ("error =", 'needs = ["nonfinite"]\nerror =', "Did you mean 'non_finite'"),
        ("error =", 'elements = ["last_rows"]\nerror =', "Did you mean 'last_row'"),
        ('versions = ""', "versions = 1.2", "Expected `str`, got `float` - at `..versions`"),
        ('versions = ""', 'versions = "1.2"', "Invalid specifier: '1.2'"),
        ("error =", "share = 50\nerror =", "<= 1.0 - at `..share`"),
        ("error =", 'example_misfit = "1"\nerror =', "at `..example_misfit`"),
        ("[0.4, 0.6]", "[0.6, 0.4]", "error must be .lowest, highest."),
        ('["forward"]', "[]", "length >= 1 - at `..checks`"),
    ],
)
def test_a_slip_in_an_entry_is_named(tmp_path, old, new, message):
    (tmp_path / "known.toml").write_text(KNOWN.replace(old, new))
    with pytest.raises(DamagedFile, match=message):
        known_file.load([tmp_path / "known.toml"], built_in=False)


@pytest.mark.parametrize("name", ["XlaRuntimeError", "AxisError", "sigsegv", "DtypeError"])
def test_an_exception_or_a_signal_is_a_symptom(name):
    (entry,) = known_file.parse(KNOWN.replace('["value"]', f'["{name}"]'))
    assert name in entry.symptoms


def test_the_built_in_entries_fit_the_schema():
    files = sorted(Path(registry.load("known")["builtin"]).glob("*.toml"))
    checked = [entry.name for file in files for entry in known_file.parse(file.read_text())]
    assert checked == [entry.name for entry in known_file.load()]


def check_with(path):
    def five(x, rois, output_size, spatial_scale):
        return np.full((len(rois), 1, 1, 1), 5, x.dtype)

    options = {"dtypes": "float32", "backward": False, "select": "*-own-*", "cases": path}
    return diffharness.check("roi_pool", five, framework="numpy", **options)


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_case_file_loads_the_same(tmp_path, save):
    (tmp_path / "case.json").write_bytes(save(json.dumps(CASE, indent=1)))
    assert check_with(tmp_path / "case.json").counts == {"pass": 1}


def misspelt(text, pattern):
    """The text with each key in turn misspelt."""
    for match in re.finditer(pattern, text, re.MULTILINE):
        wrong = match[1] + "z"
        yield wrong, text[: match.start(1)] + wrong + text[match.end(1) :]


@pytest.mark.parametrize(
    ("text", "pattern", "load"),
    [
        (json.dumps(VECTOR, indent=1), r'"(\w+)":', lambda path: vectors.load([path])),
        (json.dumps(CASE, indent=1), r'"(\w+)":', check_with),
        (
            KNOWN,
            r"([a-z_]+)(?= =|\]$)",
            lambda p: known_file.load([p], built_in=False),
        ),
    ],
    ids=["vector", "case", "known"],
)
def test_every_misspelt_key_is_an_error_with_its_line(tmp_path, text, pattern, load):
    variants = list(misspelt(text, pattern))
    assert len(variants) > 15
    for wrong, variant in variants:
        (tmp_path / "file").write_text(variant)
        place = rf"file: line {line_of(wrong, variant)}: .*'{wrong}'. Did you mean '{wrong[:-1]}'"
        with pytest.raises(DamagedFile, match=place):
            load(tmp_path / "file")


def test_the_line_is_that_of_the_wrong_entry():
    first = KNOWN.replace('"gain"', '"first"')
    text = first + KNOWN.partition("\n")[2].replace("error =", "shape = 1\nerror =")
    place = f"line {line_of('shape = 1', text)}( or [0-9]+)?: entry 'gain': unknown key 'shape'"
    with pytest.raises(diffharness.UsageError, match=place):
        known_file.parse(text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [[[[1]]]]}, "'x' stands twice"),
        ({"grad_y": {"fill": 1, "values": [1], "shape": [1] * 4}}, "not both"),
        ({"output_size": {"type": "int8", "value": 1.7}}, "1.7 does not fit int8"),
        ({"output_size": {"type": "uint8", "value": -1}}, "-1 does not fit uint8"),
        ({"output_size": {"type": "int8", "value": "1"}}, "'1' is not a number"),
        ({"output_size": {"type": "int8", "value": [1, 1]}}, "is one number"),
        ({"output_size": {"type": "tuple", "value": "11"}}, "is a list"),
        ({"spatial_scale": {"type": "float16", "value": 1e9}}, "does not fit float16"),
        ({"spatial_scale": {"type": "bool", "value": 2}}, "2 does not fit bool"),
        ({"x": {"values": [[1, 2, 3]] * 2, "shape": [1, 1, 3, 2]}}, r"have the shape \[2, 3\]"),
        ({"x": {"values": [1, 2, 3], "shape": [1, 1, 2, 2]}}, r"have the shape \[3\]"),
        ({"indices": [0]}, "unknown key 'indices'"),
        ({"dtype": "flaot32"}, "line 4: unknown dtype 'flaot32'"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, changes, message):
    with pytest.raises(DamagedFile, match=message):
        vectors.load([write(tmp_path / "v.json", VECTOR | changes)])


def test_another_encoding_is_named_with_its_line(tmp_path):
    (tmp_path / "known.toml").write_bytes(KNOWN.replace("a gain", "à").encode("latin-1"))
    with pytest.raises(DamagedFile, match="line 4: it is not in UTF-8"):
        known_file.load([tmp_path / "known.toml"], built_in=False)


def test_an_added_entry_keeps_the_files_bom_and_line_ends(tmp_path):
    before = KNOWN.replace("\n", "\r\n").encode("utf-8-sig")
    (path := tmp_path / "known.toml").write_bytes(before)
    known_draft.append(path, KNOWN.partition("\n")[2].replace("gain", "second"))
    after = path.read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(b"\r\n")
    assert len(known_file.load([path], built_in=False)) == 2


BIG = 2**63 - 1
POOL = {"op": "max_pool2d", "x": [[[[1, 2]], [[4, 3]]]], "kernel_size": [1, 2], "stride": 1}


@pytest.mark.parametrize(
    ("case", "name", "right", "wrong"),
    [
        ({"op": "tril", "dtype": "bool", "x": [[True, True]]}, "y", [[True, False]], [[1, 1]]),
        ({"op": "triu", "dtype": "int64", "x": [[BIG]]}, "y", [[BIG]], [[BIG - 1]]),
        ({"op": "argmax", "x": [[1, 3], [2, 0]]}, "indices", 1, 2),
        ({"op": "argmin", "x": [[1, 3], [2, 0]], "axis": -1}, "indices", [0, 1], [1, 1]),
        (POOL, "indices", [[[[1]], [[0]]]], [[[[1]], [[2]]]]),
        ({**POOL, "asks": {"index_base": "tensor"}}, "indices", [[[[1]], [[2]]]], [[[[1]], [[0]]]]),
        ({"op": "upsample_nearest", "x": [1, 2], "sizes": [4]}, "y", [1, 1, 2, 2], [1, 2, 2, 2]),
    ],
)
def test_vectors_of_the_index_ops(tmp_path, case, name, right, wrong):
    def judged(figures):
        return run(Altered(), vectors.load([write(tmp_path / "v.json", {**case, name: figures})]))

    assert verdicts(judged(right)) == {"pass"}
    assert {record.symptom for record in judged(wrong)} == {"figures"}
