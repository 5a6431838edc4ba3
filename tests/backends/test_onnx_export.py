"""`diffharness export`, read back with ONNX's own loader and run on ONNX Runtime."""

import os

import numpy as np
import pytest
from support import build

from diffharness.cli.main import main
from diffharness.store import dump

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

PLAIN = "roi_align-float32-tiny-batched-inside-normal"


@pytest.fixture
def export(tmp_path, capsys):
    """Exports a dump of this case to tmp_path/out, and gives what was printed."""

    def export(case, status=0, check="forward", out="out", **conventions):
        case = build(case) if isinstance(case, str) else case
        labels = "finding", "numpy", "numpy", "cpu", check, "mismatch", "value", ""
        stored = dump.Dump(*labels, {}, None, 0.0, case, conventions=conventions)
        (tmp_path / "dump").mkdir(exist_ok=True)
        for name, data in dump.files(stored).items():
            (tmp_path / "dump" / name).write_bytes(data)
        assert main(["export", str(tmp_path / "dump"), "--out", str(tmp_path / out)]) == status
        return "".join(capsys.readouterr())

    return export


def rerun(folder):
    """What ONNX Runtime gives for the test data, and what it should."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert len(model.graph.node) == 1
    inputs, outputs = (
        [
            onnx.numpy_helper.to_array(onnx.load_tensor(file))
            for file in sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))
        ]
        for kind in ("input", "output")
    )
    feeds = dict(zip((each.name for each in model.graph.input), inputs, strict=True))
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds), outputs


def test_a_real_finding_becomes_a_small_test_that_fails(shell):
    case = "roi_max_align-float32-tiny-indexed_xy-inside-constant"
    shell("run", "--backend=onnxruntime", "--case", case, "--no-known", "-n1", status=1)
    (folder,) = (shell.out / "failures").iterdir()
    assert "shrunk input" in shell("export", folder, "--out", "a/b")
    (got,), (right,) = rerun(shell.folder / "a/b")
    assert right.size == 1
    assert got < 0.99 * right


@pytest.mark.parametrize(
    ("case", "conventions"),
    [
        ("roi_align-float64-tiny-indexed_yx-across-normal", {}),
        ("roi_align-float32-tiny-counted-inside-normal-aligned=false", {}),
        ("roi_pool-float16-tiny-per_image-inside-normal", {}),
        ("max_pool2d-int8-tiny-dilated_padded-distinct", {"index_base": "window"}),
        ("max_pool2d-float32-tiny-partial-distinct", {"index_base": "none", "last_window": "kept"}),
        ("max_pool2d-float32-options-tensor_columns-padded", {}),
        ("argmin-int64-tiny-ties-1-last=true", {}),
        ("argmax-float32-tiny-distinct-default", {"default_axis": "last"}),
        ("upsample_nearest-float32-tiny-fraction-distinct", {}),
        ("upsample_nearest-uint8-tiny-fraction-distinct", {"scale": "recomputed"}),
        ("upsample_nearest-float32-options-align_corners-ceil-given=sizes", {}),
        ("triu-bool-tiny-distinct", {}),
    ],
)
def test_a_right_runtime_passes_the_exported_test(export, tmp_path, case, conventions):
    export(case, **conventions)
    for got, right in zip(*rerun(tmp_path / "out"), strict=True):
        assert (got.dtype, got.shape) == (right.dtype, right.shape)
        np.testing.assert_allclose(got, right, rtol=1e-3, atol=1e-5)


def test_strides_are_said_to_be_lost(export):
    assert "no strides" in export(f"{PLAIN}-x_memory=sliced")


@pytest.mark.parametrize(
    ("case", "more", "message"),
    [
        (PLAIN, {"check": "backward"}, "of the backward check"),
        ("roi_align-float32-rejects-zero_height", {"check": "rejects"}, "of the rejects check"),
        ("ps_roi_pool-float32-tiny-batched-inside-normal", {}, "no operator for ps_roi_pool"),
        ("max_pool2d-int32-tiny-padded-distinct", {}, "MaxPool takes no int32"),
        ("roi_align-float16-tiny-batched-inside-normal-rois_dtype=float32", {}, "no float32 RoIs"),
        ("roi_align-float64-tiny-batched-inside-normal-scale=0.6", {}, "float32 attribute"),
        ("roi_pool-float32-tiny-batched-inside-normal", {"box_end": "exclusive"}, "box_end="),
        ("max_pool2d-float32-tiny-past-distinct", {"last_window": "kept"}, "last_window=kept"),
        ("argmax-float32-tiny-distinct-default", {}, "over all axes"),
        (PLAIN, {"box_end": "exclusive"}, "unknown convention"),
    ],
)
def test_what_onnx_cannot_hold_is_refused(export, tmp_path, case, more, message):
    assert message in export(case, status=2, **more)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["model.onnx", "test_data_set_0/input_7.pb"])
def test_nothing_is_overwritten_or_mixed(export, tmp_path, name):
    theirs = tmp_path / "out" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    assert "is in the way" in export(PLAIN, status=2)
    assert [file for file in (tmp_path / "out").rglob("*") if file.is_file()] == [theirs]
    assert theirs.read_text() == "theirs"


def test_a_write_that_fails_leaves_nothing(export, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("theirs")
    assert "cannot write" in export(PLAIN, status=2, out="file/out")
    opened = type(tmp_path).open

    def full_disk(path, *arguments, **options):
        if path.name == "output_0.pb":
            raise OSError(28, "No space left on device")
        return opened(path, *arguments, **options)

    monkeypatch.setattr(type(tmp_path), "open", full_disk)
    assert "No space left" in export(PLAIN, status=2)
    assert not (tmp_path / "out").exists()


def test_a_folder_that_is_no_dump(tmp_path, capsys):
    assert main(["export", str(tmp_path), "--out", str(tmp_path / "out")]) == 2
    assert "no case.json" in capsys.readouterr().err
