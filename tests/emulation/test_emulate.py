"""What Python code sees under `emulate`, and that torch is as it was afterwards."""

import pytest
import torch
from torch.utils import cpp_extension
from triton.runtime import JITFunction

from diffharness import UsageError
from diffharness.cuda import emulate


def test_every_tensor_is_on_the_gpu():
    with emulate():
        tensors = [
            torch.ones(2, device="cuda"),
            torch.ones(2, pin_memory=True).cuda(0),
            torch.ones(2).to("cuda:0", torch.float16),
            torch.ones(2).to(device=torch.device("cuda")),
            torch.nn.LayerNorm(2).to("cuda").cuda().weight,
        ]
        with torch.device("cuda"):
            tensors.append(torch.ones(2))
        with torch.cuda.device(tensors[0].device), torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.synchronize()
        assert {(x.is_cuda, x.device.type, x.sum().item()) for x in tensors} == {(True, "cuda", 2)}
        assert torch.cuda.is_available()
        assert torch.cuda.get_device_properties(0).multi_processor_count > 1
    assert {x.device.type for x in tensors} == {"cpu"}


def test_so_it_is_in_a_backward_pass_and_a_custom_op():
    library = torch.library.Library("emulated", "DEF")
    library.define("seen(Tensor x) -> Tensor")
    library.impl(
        "seen",
        lambda x: torch.full([1], 1.0 * x.is_cuda, device="cuda"),
        "CompositeExplicitAutograd",
    )
    x = torch.zeros(1, requires_grad=True)
    x.register_hook(lambda grad: torch.full([1], 2.0 * grad.is_cuda, device=grad.device))
    with emulate():
        y = torch.ops.emulated.seen(torch.zeros(1))
        x.sum().backward()
    assert (y.item(), x.grad.item()) == (1, 2)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int32])
def test_empty_tensors_are_poisoned(dtype):
    with emulate():
        x = torch.zeros(3, 2, dtype=dtype).T
        made = torch.empty(5, dtype=dtype), torch.empty_like(x), x.new_empty(2, 2)
        assert not x.any()
    assert all((each.isnan() if dtype.is_floating_point else each == -1).all() for each in made)


def state():
    owners = torch.cuda, torch.cuda.Stream, torch.autograd, cpp_extension, JITFunction
    kernels = torch._C._dispatch_dump("aten::empty.memory_format")
    modes = torch._C._len_torch_function_stack()
    return [dict(vars(each)) for each in owners], kernels, modes, torch.get_num_threads()


def test_leaving_the_last_context_restores_torch():
    def nested():
        with emulate():
            with emulate():
                pass
            assert torch.empty(1, device="cuda").isnan()
            raise KeyError

    before = state()
    with pytest.raises(KeyError):
        nested()
    assert state() == before


@pytest.mark.parametrize("places", ["k.cu:3", ["k.cu"], [3]])
def test_harmless_races_are_files_with_lines(places):
    with pytest.raises(UsageError, match="a list such as"), emulate(harmless_races=places):
        pass
