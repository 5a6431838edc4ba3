"""The report of a million records, 10,000 of them failing: its size, and the time and memory that
it takes to build and to open.

The records and dumps are those of a small real run, repeated under other names. The failures are
spread over few findings, as in a real run, and then each is a finding with a dump of its own.
Needs Playwright, and `chromium` on the PATH.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from diffharness_adapters.numpy_backend import NumpyAdapter
from playwright.sync_api import sync_playwright

import diffharness
from diffharness import Call

RECORDS, FAILING = 1_000_000, 10_000
OPS, BACKENDS, DTYPES = 12, 10, ("float16", "bfloat16", "float32", "float64")

PARSE = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"


def faulty(x, rois, **arguments):
    (y,) = NumpyAdapter().forward(
        Call("roi_align", {"x": x, "rois": rois}, arguments, "batched"), "cpu"
    )
    y[..., -1, :] *= 1.5 if arguments["aligned"] else 1
    return y


def make_run(seed: Path, out: Path, findings: int) -> None:
    real = [json.loads(line) for line in (seed / "results.jsonl").read_text().splitlines()]
    passing = [record for record in real if record["verdict"] == "pass"]
    failing = [record for record in real if record["verdict"] == "mismatch"]
    dump = seed / failing[0]["dump"]
    (out / "failures").mkdir(parents=True)
    with (out / "results.jsonl").open("w") as lines:
        for number in range(RECORDS):
            turn, rest = divmod(number, RECORDS // FAILING)
            cell = number if rest else turn % findings
            op, backend = f"op{cell // BACKENDS % OPS}", f"backend{cell % BACKENDS}"
            dtype = DTYPES[cell // (BACKENDS * OPS) % len(DTYPES)]
            record = dict(passing[number % len(passing)] if rest else failing[turn % len(failing)])
            case = f"{record['case']}-{number // BACKENDS}"
            record |= {"case": case, "op": op, "backend": backend, "dtype": dtype}
            if not rest:
                record["finding"] = f"{op}/{backend}/cpu/{dtype}/forward/symptom{cell}"
                record["dump"] = f"failures/{op}-{backend}-cpu-{dtype}-forward-symptom{cell}"
                if turn < findings:
                    shutil.copytree(dump, out / record["dump"], copy_function=os.link)
            lines.write(json.dumps(record, separators=(",", ":")) + "\n")
    header = json.loads((seed / "run.json").read_text())
    (own,) = header["backends"].values()
    header |= {"records": RECORDS, "backends": {f"backend{n}": own for n in range(BACKENDS)}}
    header["filters"]["ops"] = []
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
        seed, out, plain = (Path(scratch, name) for name in ("seed", "run", "plain.html"))
        plain.write_text("<!doctype html><h1>One line</h1>")
        diffharness.check(
            "roi_align", faulty, framework="numpy", backward=False, dtypes=["float32"], out=seed
        )
        for findings in (50, FAILING):
            make_run(seed, out, findings)
            parsing, _ = measure("-c", PARSE, out / "results.jsonl", status=0)
            building, memory = measure("-m", "diffharness", "report", out, status=1)
            opening, bare, left_out = open_times(out / "report.html", plain)
            print(f"{RECORDS:,} records, {FAILING:,} failing in {findings:,} findings")
            for name in ("results.jsonl", "report.html", "junit.xml", "summary.md"):
                print(f"  {name}: {(out / name).stat().st_size / 1e6:.3f} MB")
            print(f"  build: {building:.1f} CPU s and {memory:.0f} MB; json.loads: {parsing:.1f} s")
            print(f"  open: {opening}; a page of one line: {bare}")
            print(f"  left out: {left_out}", flush=True)
            if keep:
                keep.mkdir(parents=True, exist_ok=True)
                shutil.copy(out / "report.html", keep / f"{findings}-findings.html")
            shutil.rmtree(out)


if __name__ == "__main__":
    main()
