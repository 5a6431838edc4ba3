"""Under `emulate`: an extension's build against g++ alone, and Triton against its interpreter."""

import os
import re
import resource
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from pathlib import Path

from figure import Figure, best_times

from diffharness.cuda import emulate
from diffharness.cuda.host_build import compiler
from diffharness.cuda.source import nvidia_headers

EXAMPLES = Path(__file__).parents[2] / "examples"

#: The least with which g++ takes the example as plain C++.
PLAIN_CPP = """#define __global__
#define __shared__ static
#include <vector_types.h>
extern uint3 threadIdx, blockIdx;
void __syncthreads();
float rsqrt(float);
"""


def cpu_seconds(work):
    """Of this process and of the compilers that it starts."""

    def used():
        both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(each.ru_utime + each.ru_stime for each in both)

    start = used()
    work()
    return used() - start


def extension():
    import torch

    source, name = EXAMPLES / "rms_norm.cu", f"unseen_{uuid.uuid4().hex}"
    with emulate() as emulation:
        emulation.build("rms_norm", [source])
        another, again = (cpu_seconds(lambda: emulation.build(name, [source])) for _ in range(2))
    include = Path(torch.__file__).parent / "include"
    folders = [include, include / "torch/csrc/api/include", sysconfig.get_path("include")]
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler()[0], "-std=c++20", "-fPIC", "-w", f"-DTORCH_EXTENSION_NAME={name}"]
        command += [f"-isystem{each}" for each in (*folders, *nvidia_headers())]
        command += ["-shared", "-xc++", "-", "-o", f"{folder}/alone.so"]
        text = PLAIN_CPP + re.sub("<<<.*>>>", "", source.read_text())
        alone = cpu_seconds(lambda: subprocess.run(command, input=text, text=True, check=True))
    peer = "g++ on the file alone"
    yield Figure("Build an extension after the first", another, peer, alone, at_most=1 / 3)
    yield Figure("Load an unchanged extension", again, peer, alone, at_most=0.02)


def triton():
    """The plain interpreter is chosen before Triton is imported, so each has a process."""
    for rows, columns in ((256, 128), (2, 65536)):
        ours, theirs = (
            float(
                subprocess.check_output(
                    [sys.executable, __file__, str(rows), str(columns)],
                    env={**os.environ, "TRITON_INTERPRET": plain},
                )
            )
            for plain in "01"
        )
        work = f"RMS norm of {rows} by {columns} in Triton, all checks on"
        yield Figure(work, ours, "Triton's interpreter", theirs, at_most=2)


def one_launch(rows, columns):
    """Of one configuration, with a block for a whole row."""
    import contextlib

    import torch

    sys.path.insert(0, str(EXAMPLES))
    from triton_op import rms_norm_kernel

    x, weight, y = torch.randn(rows, columns), torch.randn(columns), torch.zeros(rows, columns)
    launch = rms_norm_kernel.fn[(rows,)]
    with contextlib.nullcontext() if os.environ["TRITON_INTERPRET"] == "1" else emulate():
        (seconds,) = best_times(3, lambda: launch(x, weight, y, columns, 1e-6, columns))
    torch.testing.assert_close(y, torch.nn.functional.rms_norm(x, [columns], weight, 1e-6))
    return seconds


if __name__ == "__main__":
    print(one_launch(*map(int, sys.argv[1:])))
