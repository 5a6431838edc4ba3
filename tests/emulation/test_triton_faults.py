"""Triton's faults, each with a right twin, and what is refused."""

import inspect

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from diffharness.cuda import CompileError, KernelFault, LaunchError, NotEmulated, emulate
from diffharness.errors import UsageError


@triton.jit
def fetch(x, i):
    return tl.load(x + i)  # <-


@triton.jit
def in_a_helper(x, y, WRONG: tl.constexpr):
    tl.store(y, tl.sum(fetch(x, tl.arange(0, 8) + WRONG) * 0))


@triton.jit
def into_another_argument(x, y, WRONG: tl.constexpr):
    distance = (y.to(tl.int64) - x.to(tl.int64)) // 4
    tl.load(x + distance * WRONG)  # <-


@triton.jit
def block_pointer(x, y, WRONG: tl.constexpr):
    block = tl.make_block_ptr(y, (8,), (1,), (2,), (4,), (0,)).advance((4,))
    tl.store(block, tl.zeros([4], tl.float32), boundary_check=() if WRONG else (0,))  # <-


@triton.jit
def descriptor(x, y, WRONG: tl.constexpr):
    rows = tl.make_tensor_descriptor(x, [2 + WRONG, 4], [4, 1], [4, 4])
    if tl.program_id(0) == 0:
        rows.store([0, 0], rows.load([0, 0]))  # <-


@triton.jit
def misaligned(x, y, WRONG: tl.constexpr):
    tl.load((x + 2 - WRONG).to(tl.pointer_type(tl.int64)))  # <-


@triton.jit
def plain_add(x, y, WRONG: tl.constexpr):
    if WRONG:
        tl.store(y, tl.load(y) + 1)  # <-
    else:
        tl.atomic_add(y, 1)


@triton.jit
def different_values(x, y, WRONG: tl.constexpr):
    tl.store(y, 1 + WRONG * tl.program_id(0))  # <-


@triton.jit
def two_lanes(x, y, WRONG: tl.constexpr):
    tl.store(y + tl.zeros([2], tl.int32), tl.arange(0, 2) * WRONG)  # <-


@triton.jit
def write_after_read(x, y, WRONG: tl.constexpr):
    i = tl.program_id(0)
    tl.store(y + i, tl.load(y + i + WRONG) + 1)  # <-


@triton.jit
def cleared_by_one(x, y, WRONG: tl.constexpr):
    if WRONG and tl.program_id(0) == 0:
        tl.store(y, 5)
    tl.atomic_add(y + 1, 1)
    tl.atomic_add(y, 1)  # <-


@triton.jit
def half_a_word(x, y, WRONG: tl.constexpr):
    if tl.program_id(0) == 0:
        tl.store(y, 1)
    else:
        tl.load(y.to(tl.pointer_type(tl.int16)) + 2 - WRONG)  # <-


@triton.jit
def lock(x, y, WRONG: tl.constexpr):
    flag = y.to(tl.pointer_type(tl.int32)) + 1
    while tl.atomic_cas(flag, 0, 1) == 1:
        pass
    tl.store(y, tl.load(y) + 1)  # <-
    tl.atomic_xchg(flag, 0, sem="relaxed" if WRONG else "release")


@triton.jit
def assertion(x, y, WRONG: tl.constexpr):
    assert tl.arange(0, 2) < 2 - WRONG  # <-


FAULTS = {
    in_a_helper: ("out-of-bounds", "lane [7]", "argument 0 (x), at byte offset 32 of 32"),
    into_another_argument: ("out-of-bounds", "argument 0 (x)"),
    block_pointer: ("out-of-bounds", "writes 4 bytes", "(element 8 of 8)"),
    descriptor: ("out-of-bounds", "lane [2, 0]"),
    misaligned: ("misaligned", "no multiple of 8"),
    plain_add: ("race", "in program (1, 0, 0)", "the other program: (0, 0, 0)"),
    different_values: ("race", "writes memory that another program writes"),
    two_lanes: ("race", "two values to one address"),
    write_after_read: ("race", "writes memory that another program reads"),
    cleared_by_one: ("race", "atomically updates memory that another program writes"),
    half_a_word: ("race", "at byte offset 2"),
    lock: ("race", "reads memory that another program writes"),
    assertion: ("trap", "tl.arange(0, 2) < 2 - WRONG"),
}


def marked(kernel):
    source, first = inspect.getsourcelines(kernel.fn)
    return next(number for number, line in enumerate(source, first) if line.endswith("# <-\n"))


def launch(kernel, *arguments, **options):
    with emulate(**options):
        kernel[(2,)](torch.ones(8), y := torch.zeros(8), *arguments)
    return y


@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
@pytest.mark.parametrize("kernel", FAULTS, ids=lambda kernel: kernel.__name__)
def test_a_fault_is_caught_and_its_twin_passes(kernel):
    with pytest.raises(KernelFault) as caught:
        launch(kernel, 1)
    fault, (kind, *words) = caught.value, FAULTS[kernel]
    line = marked(fetch if kernel is in_a_helper else kernel)
    assert (fault.kind, fault.kernel, fault.line) == (kind, kernel.__name__, line)
    assert all(each in str(fault) for each in [*words, f"{__file__}:{line}"]), fault
    launch(kernel, 0)


def test_a_harmless_race_is_let_pass():
    assert launch(plain_add, 1, harmless_races=[f"{__file__}:{marked(plain_add)}"])[0] == 2


def test_a_pointer_that_is_read_from_memory():
    @triton.jit
    def through(table, at):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + at, 7)

    with emulate():
        table = torch.tensor([(y := torch.zeros(2)).data_ptr()])
        through[(1,)](table, 1)
        assert y.tolist() == [0, 7]
        with pytest.raises(KernelFault, match="writes 4 bytes out of bounds"):
            through[(1,)](table, 2)


@triton.jit
def spin(x, y):
    while tl.load(y, volatile=True) == 0:  # <-
        pass


@triton.jit
def ptx(x, y):
    tl.inline_asm_elementwise("", "=r,r", [tl.load(x)], tl.float32, True, 1)  # <-


@triton.jit
def odd_block(x, y):
    tl.arange(0, 3)  # <-


@pytest.mark.parametrize(
    ("kernel", "error", "words"),
    [(spin, NotEmulated, "spinning"), (ptx, NotEmulated, "PTX"), (odd_block, CompileError, "of 2")],
)
def test_a_refusal_names_its_cause_and_line(kernel, error, words):
    with pytest.raises(error, match=words) as caught:
        launch(kernel)
    assert f"{__file__}:{marked(kernel)}" in str(caught.value)


def test_a_launch_that_a_gpu_refuses():
    with emulate(), pytest.raises(LaunchError, match=r"grid \(1, 65536, 1\)"):
        plain_add[1, 65536](None, None, 0)
    with pytest.raises(LaunchError, match="missing a required argument: 'WRONG'"):
        launch(plain_add)


def test_a_release_that_lacks_a_hook_is_refused(monkeypatch):
    launch(plain_add, 0)
    monkeypatch.delattr(interpreter, "_get_np_dtype")
    with pytest.raises(NotEmulated, match=r"interpreter\._get_np_dtype"):
        launch(plain_add, 0)


def test_a_release_that_goes_round_the_checks_is_refused(monkeypatch):
    def create_load(_, pointers, *rest):
        return interpreter._interpreter.load(pointers.data)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_load", create_load)
    with pytest.raises(NotEmulated, match="the unchecked load of Triton"):
        launch(plain_add, 1)


def tuned(sizes, **options):
    @triton.autotune([triton.Config({"SIZE": size}) for size in sizes], key=[], **options)
    @triton.jit
    def add(x, y, ADDS: tl.constexpr, SIZE: tl.constexpr):
        tl.static_assert(SIZE != 2)
        i = tl.arange(0, SIZE)
        tl.store(y + i, tl.load(x + i) + (tl.load(y + i) if ADDS else 0))

    def call(x, y, adds=False):
        with emulate():
            add[(1,)](x, y, adds)
        return y.tolist()

    return call


@pytest.mark.parametrize("sizes", [(4, 8), (8, 4)])
def test_every_configuration_is_checked(sizes):
    with pytest.raises(KernelFault, match=r"in the configuration \{'SIZE': 8\}"):
        tuned(sizes)(torch.ones(4), torch.zeros(4))
    unwritten = tuned(sizes)(torch.ones(8), torch.full([8], torch.nan))
    assert unwritten == pytest.approx([1] * 4 + [torch.nan] * 4, nan_ok=True)


def test_the_configurations_with_another_result_are_listed_and_can_be_chosen():
    with emulate() as emulation:
        assert tuned((8, 4, 2, 1))(torch.ones(8), torch.zeros(8)) == [1] * 8
    assert emulation.other_configurations == {1: "{'SIZE': 4} of add", 3: "{'SIZE': 1} of add"}
    for number, count in enumerate([8, 4, 1, 1, 8]):
        with emulate(configuration=number):
            assert sum(tuned((8, 4, 2, 1))(torch.ones(8), torch.zeros(8))) == count
    with pytest.raises(UsageError, match="0 or more"), emulate(configuration=-1):
        pass


def test_a_configuration_that_does_not_compile_is_passed_over():
    assert tuned((2, 4))(torch.ones(4), torch.zeros(4)) == [1] * 4
    with pytest.raises(CompileError, match="StaticAssertion"):
        tuned((2, 2))(torch.ones(4), torch.zeros(4))


def test_trials_that_change_the_result():
    with pytest.raises(KernelFault, match="restore_value") as caught:
        tuned((4, 4))(torch.ones(4), torch.ones(4), adds=True)
    assert caught.value.kind == "autotune"
    assert tuned((4, 4), restore_value=["y"])(torch.ones(4), torch.ones(4), adds=True) == [2] * 4
    assert tuned((4, 4), reset_to_zero=["y"])(torch.ones(4), torch.ones(4), adds=True) == [1] * 4
