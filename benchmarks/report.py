"""The reports of two made-up runs of a million records: their size, and the time and memory that
they take to build and to open.

Both have 300 ops on 12 backends. One is a usual night, and in the other 10,000 cells fail. The
records and dumps are those of two small real runs, under other names. Needs Playwright, and
`chromium` on the PATH.
"""

import argparse
import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from diffharness_adapters.numpy_backend import NumpyAdapter
from playwright.sync_api import sync_playwright

import diffharness
from diffharness import Call, dtypes

RECORDS = 1_000_000

CATEGORIES = [
    *("Activations", "Attention", "Convolutions", "Detection", "Elementwise", "Indexing"),
    *("Linear algebra", "Losses", "Normalisation", "Pooling", "Reductions", "Sorting"),
]
STEMS = ["sum", "grid_sample", "scaled_dot_product_attention", "binary_cross_entropy_with_logits"]
OPS = {f"{STEMS[n % len(STEMS)]}_{n}": CATEGORIES[n // 25] for n in range(300)}
PLACES = [
    *("torchvision/cpu", "cuda/cuda-host", "jax/cpu", "numpy/cpu", "inductor/cpu", "mnn/cpu"),
    *("onnx/cpu", "onnxruntime/cpu", "onnx-export/cpu", "openvino/cpu", "paddle/cpu", "caffe2/cpu"),
]
REASONS = ["no strides", "no backward", "no non_finite", "no rank_5", "no such choice of rounding"]

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def wrong_bins(x, rois, **arguments):
    (y,) = NumpyAdapter().forward(
        Call("roi_align", {"x": x, "rois": rois}, arguments, "batched"), "cpu"
    )
    y[..., -1, :] *= 1.5 if arguments["aligned"] else 1
    return y


def wrong_edge(x, k):
    y = np.tril(x, k)
    y[..., 40:] += 1
    return y


def make_seeds(folder: Path) -> list[Path]:
    """A finding with a picture, and one with a large result."""
    options = {"framework": "numpy", "backward": False, "dtypes": ["float32"]}
    tiny = ["*-tiny-*"]
    diffharness.check("roi_align", wrong_bins, select=tiny, out=folder / "small", **options)
    case = {"x": np.random.default_rng(0).normal(size=(4, 64, 48)).astype("float32"), "k": 9}
    options |= {"select": ["*-own*"], "cases": [case]}
    diffharness.check("tril", wrong_edge, out=folder / "large", **options)
    return [folder / "small", folder / "large"]


def make_run(
    seeds: list[Path],
    out: Path,
    *,
    records: int = RECORDS,
    places: list[str] = PLACES,
    failing: int = 150,
    known: int = 400,
) -> None:
    """A third of the ops take every dtype. The findings are in cells that are drawn at random."""
    rng = random.Random(0)
    cells = [
        (op, place, dtype)
        for number, op in enumerate(OPS)
        for place in places
        for dtype in (dtypes.FLOATS if number % 3 else dtypes.NAMES)
    ]
    chosen = {cell: n for n, cell in enumerate(rng.sample(cells, failing + known))}
    texts = ((seed / "results.jsonl").read_text() for seed in seeds)
    real = [list(map(json.loads, text.splitlines())) for text in texts]
    passing = [record for record in real[0] if record["verdict"] == "pass"]
    wrong = [next(record for record in each if record["finding"]) for each in real]

    def lines() -> Iterator[dict]:
        for number, cell in zip(range(records), itertools.cycle(cells)):
            op, place, dtype = cell
            record = dict(rng.choice(passing))
            if (which := chosen.pop(cell, None)) is not None:
                record = dict(wrong[which % len(wrong)])
                dump = seeds[which % len(wrong)] / record["dump"]
                record["finding"] = f"{op}/{place}/{dtype}/forward/value"
                record["dump"] = f"failures/{record['finding'].replace('/', '-')}"
                record["known"] = f"fault-{which % 120}" if which >= failing else None
                shutil.copytree(dump, out / record["dump"], copy_function=os.link)
            elif rng.random() < 0.25:
                record |= {"verdict": "unsupported", "detail": rng.choice(REASONS), "worst": None}
            elif dtype not in dtypes.FLOATS:
                record["worst"] = 0
            backend, device = place.split("/")
            record |= {"op": op, "backend": backend, "device": device, "dtype": dtype}
            yield record | {"case": f"{op}-{dtype}-case-{number // len(cells)}"}

    (out / "failures").mkdir(parents=True)
    with (out / "results.jsonl").open("w") as file:
        file.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in lines())
    header = json.loads((seeds[0] / "run.json").read_text())
    (own,) = header["backends"].values()
    pairs = (place.split("/") for place in places)
    header |= {"records": records, "tier": "nightly", "categories": OPS, "not_checked": []}
    header["backends"] = {backend: own | {"devices": [device]} for backend, device in pairs}
    header["filters"] = dict.fromkeys(header["filters"], ())
    (out / "run.json").write_text(json.dumps(header, indent=1))


def measure(*arguments: str | Path, status: int) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of a Python process."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, ended, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(ended) == status
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def open_times(report: Path, plain: Path) -> tuple[str, str, str]:
    """The best of five, until the page is painted, for each file; and what the report left out."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times: dict[Path, list[tuple[float, float]]] = {plain: [], report: []}
        for path in [plain, report] * 5:
            page = browser.new_page()
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable")
            began = time.perf_counter()
            page.goto(path.resolve().as_uri())
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            wall, metrics = time.perf_counter() - began, session.send("Performance.getMetrics")
            cpu = next(m["value"] for m in metrics["metrics"] if m["name"] == "ProcessTime")
            times[path].append((wall, cpu))
            left_out = "; ".join(page.locator("#left-out li").all_inner_texts())
            page.close()
    ours, bare = ("{:.2f} s ({:.2f} CPU s)".format(*min(times[path])) for path in (report, plain))
    return ours, bare, left_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the reports to this folder")
    keep = parser.parse_args().keep
    with tempfile.TemporaryDirectory() as scratch:
        out, plain = Path(scratch, "run"), Path(scratch, "plain.html")
        plain.write_text("<!doctype html><h1>One line</h1>")
        seeds = make_seeds(Path(scratch))
        for failing, known in ((150, 400), (10_000, 0)):
            make_run(seeds, out, failing=failing, known=known)
            parsing, _ = measure("-c", PARSE, out / "results.jsonl", status=0)
            building, memory = measure("-m", "diffharness", "report", out, status=1)
            opening, bare, left_out = open_times(out / "report.html", plain)
            print(f"{RECORDS:,} records, {failing:,} failing findings and {known} known")
            for name in ("results.jsonl", "report.html", "junit.xml", "summary.md"):
                print(f"  {name}: {(out / name).stat().st_size / 1e6:.3f} MB")
            print(f"  build: {building:.1f} CPU s and {memory:.0f} MB; json.loads: {parsing:.1f} s")
            print(f"  open: {opening}; a page of one line: {bare}")
            print(f"  left out: {left_out}", flush=True)
            if keep:
                keep.mkdir(parents=True, exist_ok=True)
                shutil.copy(out / "report.html", keep / f"{failing}-failing.html")
            shutil.rmtree(out)


if __name__ == "__main__":
    main()
