"""The time to judge one float64 `roi_align` case, as a ratio to `torch.autograd.gradcheck`."""

import timeit
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from diffharness_adapters.torchvision_backend import TorchvisionAdapter

from diffharness import Call
from diffharness.backend import Backend
from diffharness.case import Case
from diffharness.engine import Engine
from diffharness.executor import InProcess


def best_time(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=10))


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    x, corners = rng.standard_normal((2, 4, 12, 12)), np.sort(rng.uniform(0, 11, (4, 2, 2)), axis=1)
    rois = np.column_stack([[0, 0, 1, 1], corners.reshape(4, 4)])
    arguments = {"output_size": 3, "spatial_scale": 1.0, "sampling_ratio": 2, "aligned": True}
    call = Call("roi_align", {"x": x, "rois": rois}, arguments, "batched")
    case = Case("benchmark", call, "float64", [rng.standard_normal((4, 4, 3, 3))])
    backend = Backend("torchvision", "torchvision", lambda: InProcess(TorchvisionAdapter()))

    def judge() -> None:
        assert [record.verdict for record in Engine().run(case, backend, "cpu")] == ["pass"] * 2

    def gradcheck(fast_mode: bool) -> None:
        torch.autograd.gradcheck(
            lambda x: torchvision.ops.roi_align(x, torch.tensor(rois), **arguments),
            torch.tensor(x, requires_grad=True),
            fast_mode=fast_mode,
        )

    ours = best_time(judge)
    print(f"gradcheck / diffharness: {best_time(lambda: gradcheck(False)) / ours:.3g}")
    print(f"gradcheck in fast_mode / diffharness: {best_time(lambda: gradcheck(True)) / ours:.3g}")


if __name__ == "__main__":
    main()
