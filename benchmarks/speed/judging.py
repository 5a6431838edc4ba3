"""The reference and the judge, in this process and on one thread."""

import functools
import tracemalloc

import numpy as np
from diffharness_adapters.numpy_backend import NumpyAdapter
from figure import Figure, best_times

from diffharness import Call, registry
from diffharness.engine.backend import Backend
from diffharness.engine.judge import Judge
from diffharness.engine.loop import Engine
from diffharness.spec.case import Case
from diffharness.spec.op import conventions_of
from diffharness.workers.executor import InProcess


def detection(op, shape, count, bins, dtype="float64", **arguments):
    """Boxes from a fiftieth of the map's side to all of it, evenly on a logarithmic scale."""
    rng, sides = np.random.default_rng(0), np.array(shape[:1:-1])
    length = sides * np.exp(rng.uniform(-4, 0, (count, 1)) - rng.random((count, 2)))
    low = (sides - length) * rng.random(length.shape)
    rois = np.column_stack([np.arange(count) * shape[0] // count, low * 4, (low + length) * 4])
    inputs = {"x": rng.standard_normal(shape, dtype), "rois": rois.astype(dtype)}
    call = Call(op, inputs, {"output_size": bins, "spatial_scale": 0.25, **arguments}, "batched")
    return Case(
        "benchmark", call, dtype, [rng.standard_normal((count, shape[1], bins, bins), dtype)]
    )


def in_torchvision(call):
    """The op as a function of x, and x."""
    import torch
    import torchvision

    torch.set_num_threads(1)
    x, rois = map(torch.from_numpy, call.inputs.values())
    op = functools.partial(torchvision.ops.roi_align, boxes=rois, **call.arguments)
    return op, x.requires_grad_()


def gradcheck():
    """Both sides make their own calls of torchvision."""
    import torch
    from diffharness_adapters.torchvision_backend import TorchvisionAdapter

    rng = np.random.default_rng(0)
    x, corners = rng.standard_normal((2, 4, 12, 12)), np.sort(rng.uniform(0, 11, (4, 2, 2)), axis=1)
    rois = np.column_stack([[0, 0, 1, 1], corners.reshape(4, 4)])
    arguments = {"output_size": 3, "spatial_scale": 1.0, "sampling_ratio": 2, "aligned": True}
    call = Call("roi_align", {"x": x, "rois": rois}, arguments, "batched")
    case = Case("benchmark", call, "float64", [rng.standard_normal((4, 4, 3, 3))])
    backend = Backend("torchvision", "torchvision", lambda: InProcess(TorchvisionAdapter()))

    def judge():
        assert [record.verdict for record in Engine().run(case, backend, "cpu")] == ["pass"] * 2

    peer = functools.partial(torch.autograd.gradcheck, *in_torchvision(call))
    ours, fast = best_times(50, judge, functools.partial(peer, fast_mode=True), calls=10)
    (slow,) = best_times(10, peer)
    work = "Judge one small `roi_align` case"
    yield Figure(work, ours, "`gradcheck`", slow, faster=200)
    yield Figure(work, ours, "`gradcheck` in `fast_mode`", fast, faster=1)


def reference():
    for ratio, sampling in ((-1, "adaptive sampling"), (2, "`sampling_ratio=2`")):
        case = detection(
            "roi_align", (2, 256, 200, 272), 512, 7, sampling_ratio=ratio, aligned=True
        )
        yield from _against_torchvision(case, f"Reference with bounds, 512 RoIs, {sampling}")


def _against_torchvision(case, work):
    import torch

    (op, x), (grad,) = in_torchvision(case.call), case.grad_outputs

    def expect():
        made = registry.op("roi_align").reference(case.call, {})
        return made.forward(), made.backward([grad])

    def peer():
        return torch.autograd.grad(op(x), x, torch.from_numpy(grad))

    ours, theirs = best_times(3, expect, peer)
    yield Figure(work, ours, "torchvision in float64", theirs, at_most=2)
    tracemalloc.start()
    expect()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    given = case.call.inputs["x"].nbytes + grad.nbytes
    arrays = "`x`, `y` and their gradients"
    yield Figure(
        "Its peak, with its inputs", peak + given, arrays, 2 * given, at_most=3, unit="bytes"
    )


def more_rois():
    """The judge alone: a backend's own time would hide it."""
    for op, more in (("roi_align", {"sampling_ratio": -1, "aligned": True}), ("roi_pool", {})):
        cases = (detection(op, (2, 8, 50, 68), n, 7, "float32", **more) for n in (5000, 500))
        ours, tenth = best_times(3, *map(_judging, cases))
        yield Figure(f"Judge `{op}` with 5,000 RoIs", ours, "500 RoIs", tenth, at_most=11)


def _judging(case):
    op = registry.op(case.call.op)
    backend = Backend("numpy", "numpy", lambda: InProcess(NumpyAdapter()))
    outcomes = backend.run(case, "cpu").outcomes

    def judge():
        fresh = Judge(op, case, conventions_of(op, {}))
        assert [fresh(*each).verdict for each in outcomes.items()] == ["pass"] * 2

    return judge
