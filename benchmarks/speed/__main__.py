"""Each figure of speed beside its peer's and its target. Exits 1 if a target is missed.

    python benchmarks/speed [ROW]... [--whole]

It needs the extra `bench`. `jobs` and `jax` are timed by the clock, so they need two idle cores;
the other rows are in CPU time.
"""

import argparse
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as in a run, and before NumPy loads

import any_op
import emulation
import judging
import kernel
import plugin
import runs

ROWS = {
    "gradcheck": judging.gradcheck,
    "reference": judging.reference,
    "rois": judging.more_rois,
    "compare": any_op.rms_norm,
    "cases": runs.more_cases,
    "jobs": runs.two_jobs,
    "jax": runs.jax_again,
    "kernel": kernel.transpose,
    "extension": emulation.extension,
    "triton": emulation.triton,
    "plugin": plugin.unrelated_run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}")
    parser.add_argument("--whole", action="store_true", help="`jobs` on the whole nightly tier")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row {min(unknown)!r}. Choose from: {', '.join(ROWS)}.")
    print("| Work | Ours | Peer | Its figure | Ratio | Target | Holds |\n" + "|---" * 7 + "|")
    holds = True
    for name in arguments.rows or ROWS:
        for figure in ROWS[name](arguments.whole) if name == "jobs" else ROWS[name]():
            print(figure, flush=True)
            holds &= figure.holds
    return int(not holds)


sys.exit(main())
