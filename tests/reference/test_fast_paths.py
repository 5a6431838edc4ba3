"""Each short cut gives what the long way does."""

import fnmatch
import io
import subprocess
import sys

import numpy as np
import pytest
from diffharness_adapters.reference.roi import regions
from support import OPS, backward, build, forward, ids

from diffharness import codec, dtypes
from diffharness.precision import Precision
from diffharness.strides import lay_out
from diffharness.workers import wire


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("kind", ["unsorted-normal", "across-ties", "near_jump-normal"])
def test_one_roi_at_a_time_is_the_same_as_all_at_once(op, kind, monkeypatch):
    case = build(f"{op}-float32-tiny-batched-{kind}")
    whole = forward(case), backward(case)
    for name in ("SMALL_CALL", "_CHUNK_ELEMENTS", "_KEPT_ELEMENTS"):
        monkeypatch.setattr(regions, name, 0)
    for one, other in zip(whole, (forward(case), backward(case)), strict=True):
        assert np.allclose(one.value, other.value, rtol=0, atol=1e-13)
        first, second = (each.compare(one.value).parts for each in (one, other))
        assert all(np.allclose(first[name], second[name], rtol=1e-12, atol=0) for name in first)


@pytest.mark.parametrize("op", ["roi_align", "roi_pool", "roi_max_align"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("kind", ["inside-ties", "inside-tiny", "inside-large", "near_jump-normal"])
def test_admits_is_the_verdict_of_compare(op, dtype, kind):
    case = build(f"{op}-{dtype}-tiny-batched-{kind}")
    for expectation in (forward(case), backward(case)):
        # A gradient with choices admits under the exact ones alone.
        expectation = getattr(expectation, "_exact", expectation)
        results = [expectation.value * gain for gain in (0, 0.75, 1, *(1 + 0.25 ** np.arange(30)))]
        admitted = [expectation.admits(got) for got in results]
        assert admitted == [expectation.compare(got).ok for got in results]
        assert set(admitted) == {True, False}


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_half_an_ulp_is_half_the_spacing(dtype):
    limits = np.finfo(dtype)
    values = np.array([0, limits.smallest_subnormal, limits.tiny, 0.3, 1, 1.999, 2, 1000], dtype)
    half_ulp = Precision.of(dtype).half_ulp
    assert (half_ulp(dtypes.widen(values)) == dtypes.widen(np.spacing(values)) / 2).all()
    assert half_ulp(np.array(np.inf)) == half_ulp(np.array(float(limits.max))) < np.inf


@pytest.mark.parametrize("memory", ["contiguous", "channels_last", "sliced", "offset", "broadcast"])
@pytest.mark.parametrize("side", [0, 3, 30_000])
def test_a_copy_is_what_a_worker_would_get(memory, side):
    array = lay_out(np.arange(2.0 * max(side, 1)).reshape(1, 2, 1, -1), memory)[..., :side]
    message = {"x": [array, array[:, ::-1]], "size": (np.int8(3), 2), "scale": float("inf")}
    sent = wire.unpack(io.BytesIO(b"".join(wire.pack(message))).readinto)
    copy = codec.copy(message)
    assert codec.encode(copy, codec.put_inline) == codec.encode(sent, codec.put_inline)
    for each in copy["x"] if side else ():
        assert not np.shares_memory(each, array)
        assert codec.base_bytes(each)[0].ctypes.data % 64 == 0


@pytest.mark.parametrize("value", [np.ones(2, ">f4"), np.ones(2, complex), object()])
def test_a_copy_refuses_what_cannot_be_sent(value):
    with pytest.raises((TypeError, ValueError)):
        codec.copy([value])


@pytest.mark.parametrize(
    "pattern",
    ["roi_pool-float32-t*", "roi_*-sweep", "ps_roi_[ap]*-float16-c*", "?oi_pool-*-thin-*"],
)
def test_a_pattern_selects_all_that_it_matches(pattern):
    assert sorted(ids(pattern)) == sorted(fnmatch.filter(ids(), pattern))


def test_a_fork_keeps_one_file_and_is_not_made_beside_a_thread():
    script = """
import os, sys, threading, time
from diffharness.run import forked

kept, other = os.pipe()

def child():
    os.fstat(kept)
    try:
        os.fstat(other)
    except OSError:
        os._exit(7 if os.getsid(0) == os.getpid() else 8)

assert forked.is_safe() == (sys.platform == "linux")
if forked.is_safe():
    assert forked.Forked(child, kept).wait() == 7
    assert forked.Forked(lambda: 1 / 0, kept).wait(60) == 1
    sleeper = forked.Forked(lambda: time.sleep(600), kept)
    sleeper.kill()
    assert sleeper.wait() == -9
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
assert not forked.is_safe()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_run_with_threads_spawns_its_lanes(shell):
    (shell.folder / "threaded.py").write_text(
        "import sys, threading, time\n"
        "from diffharness.cli.main import main\n"
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
        "sys.exit(main())\n"
    )
    case = "--case=roi_pool-float32-tiny-batched-inside-normal"
    assert "PASSED" in shell("run", "--backend=numpy", case, module="threaded")
