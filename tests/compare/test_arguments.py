"""What people pass to `compare`, and what it refuses."""

import collections
import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from any_ops import normal, passes, symptoms, through

import diffharness
from diffharness import UsageError

X = normal(4, 8)


def test_tensors_keep_their_strides_and_say_which_have_a_gradient(compare):
    x, mask = torch.tensor(X).T.bfloat16().requires_grad_(), torch.rand(8, 4).bfloat16()
    seen = []
    passes(compare(lambda x, m: seen.append(x.stride()) or x * m.detach(), torch.mul, x, mask))
    assert seen[0] == (1, 8)
    assert x.grad is None
    assert not compare(lambda x, m: x * m.detach(), torch.mul, x.detach(), mask).ok
    passes(compare(jnp.sin, torch.sin, jnp.asarray(X), framework="jax"))


def test_keywords_and_nested_inputs_are_named_as_the_function_names_them(compare):
    def reference(parts, table, *, scale, bias, kind):
        return torch.cat(parts).to(kind) * scale + table["w"] * bias

    def fn(parts, table, *, scale, bias, kind):
        return reference(parts, {"w": table["w"].detach()}, scale=scale, bias=bias, kind=kind)

    inputs, kwargs = [[X, X[:1]], {"w": X[0]}], {"scale": 2.5, "bias": X[1], "kind": torch.float32}
    passes(compare(fn, reference, *inputs, kwargs=kwargs, wrt=["parts", "bias"]))
    (finding,) = compare(fn, reference, *inputs, kwargs=kwargs).findings
    assert list(finding.call.inputs) == ["parts_0", "parts_1", "table_w", "bias"]
    assert finding.detail.startswith("grad_table_w[")


Pair = collections.namedtuple("Pair", ["low", "high"])


@pytest.mark.parametrize(
    ("pack", "name"),
    [
        (lambda a, b: (a, None, b), "y2["),
        (lambda a, b: [a, [b]], "y1_0["),
        (lambda a, b: {"low": a, "high": b}, "high["),
        (Pair, "high["),
    ],
)
def test_nested_results(compare, pack, name):
    reference = lambda x: pack(x.sin(), x.cos())  # noqa: E731
    passes(compare(reference, reference, X))
    result = compare(lambda x: pack(x.sin(), x.cos() + 1e-3), reference, X)
    assert result.findings[0].detail.startswith(name)


def test_results_in_a_dict_are_matched_by_key(compare):
    reference = lambda x: {"a": x.sin(), "b": x.cos()}  # noqa: E731
    passes(compare(lambda x: {"b": x.cos(), "a": x.sin()}, reference, X))
    assert "expected the keys" in str(compare(lambda x: {"a": x.sin(), "c": x.cos()}, reference, X))


def test_a_result_that_is_wider_than_the_inputs(compare):
    x, wide = normal(4, 8, dtype="bfloat16"), lambda x: x.float().softmax(-1)
    passes(compare(wide, wide, x))
    assert not compare(lambda x: x.softmax(-1).float(), wide, x, wrt=[]).ok
    passes(compare(lambda x: x.softmax(-1), wide, x, wrt=[]))


def test_complex_inputs_and_results(compare):
    z = (X + 1j * normal(4, 8, seed=1)).astype(np.complex64)
    passes(
        compare(lambda z: jnp.fft.fft(z * z), lambda z: torch.fft.fft(z * z), z, framework="jax")
    )
    passes(compare(torch.fft.rfft, np.fft.rfft, X, against="numpy"))
    assert not compare(lambda x: torch.fft.rfft(x).conj(), torch.fft.rfft, X).ok
    flipped = through("torch", lambda z: z, torch.conj_physical)
    assert symptoms(compare(lambda z: flipped(z).exp(), torch.exp, z))[0][1] == "backward"


def test_float8(compare):
    def quantise(x, shrink=1):
        scale = x.abs().amax(-1, keepdim=True) / 448
        return (x / scale * shrink).to(torch.float8_e4m3fn), scale

    passes(compare(quantise, quantise, X, wrt=[]))
    assert not compare(lambda x: quantise(x, 0.98), quantise, X, wrt=[]).ok
    q, scale = quantise(torch.tensor(X))
    passes(compare(lambda q, s: s * q.float(), lambda q, s: q.float() * s, q, scale))
    assert not compare(lambda q, s: s * q.float().abs(), lambda q, s: q.float() * s, q, scale).ok


def test_autocast(compare):
    def layer(x, w):
        return F.gelu(x @ w)

    inputs = normal(16, 32), normal(32, 8, seed=1)
    with torch.autocast("cpu", torch.bfloat16):
        passes(compare(lambda x, w: F.gelu(F.linear(x, w.T)), layer, *inputs))
        assert not compare(lambda x, w: layer(x, w) * 1.05, layer, *inputs).ok
    mixed = torch.autocast("cpu", torch.bfloat16)(layer)
    passes(compare(mixed, mixed, *inputs))


def test_in_place_ops(compare):
    passes(compare(lambda x: x.exp_(), torch.exp, X, overwrites=[0]))

    def step(w, g, rate=0.1):
        w.sub_(g, alpha=rate)

    passes(compare(step, step, X, X[::-1]))
    result = compare(lambda w, g: step(w, g, 0.11), step, X, X[::-1])
    assert result.findings[0].detail.startswith("new_w[")
    assert np.array_equal(X, normal(4, 8))


def test_a_backward_may_overwrite_its_upstream_gradient_if_it_says_so(compare):
    doubled = through("torch", lambda x: 2 * x, lambda grad: grad.mul_(2))
    assert symptoms(compare(doubled, lambda x: 2 * x, X)) == [
        ("mismatch", "backward", "changed-input")
    ]
    passes(compare(doubled, lambda x: 2 * x, X, overwrites="grad_outputs"))


def test_check_takes_overwrites_too():
    options = {"framework": "torch", "dtypes": "float32", "select": "*-tiny-*", "shrink": 0}
    in_place = lambda x, k: x.triu_(int(k))  # noqa: E731
    assert diffharness.check("triu", in_place, overwrites="x", **options).ok
    assert not diffharness.check("triu", in_place, **options).ok


class Frozen(torch.nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight, self.bias.detach())


def test_the_parameters_of_modules_are_matched_by_name(compare):
    reference = torch.nn.Linear(8, 3)
    result = compare(torch.nn.Linear(8, 3), reference, X)
    passes(result)
    assert "both got the reference's" in " ".join(result.notes)
    assert "Not checked" not in str(compare(copy.deepcopy(reference), reference, X))
    assert "grad_bias is all zeros" in compare(Frozen(8, 3), reference, X).findings[0].cause
    reference.bias.requires_grad_(False)
    passes(compare(Frozen(8, 3), reference, X))
    nested = torch.nn.Sequential(reference)
    assert "Not checked: the gradients of" in str(compare(nested, reference, X))


def test_a_frozen_parameter_and_a_wrong_update_of_a_buffer_fail(compare):
    assert not compare(torch.nn.Linear(8, 3).requires_grad_(False), torch.nn.Linear(8, 3), X).ok
    result = compare(torch.nn.BatchNorm1d(8, momentum=0.9), torch.nn.BatchNorm1d(8), X)
    assert result.findings[0].detail.startswith("new_running_")


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module(compare):
    reference = torch.nn.Linear(8, 3)
    result = compare(torch.jit.trace(reference, torch.tensor(X)), reference, X)
    assert "grad_weight" in str(result)
    passes(result)


def test_numpy_scalars_labels_and_keys_are_no_trouble(compare):
    passes(compare(F.leaky_relu, F.leaky_relu, X, np.sqrt(0.01)))
    picked = jax.jit(lambda x, labels: (jax.nn.one_hot(labels, 8) * x).sum(-1))
    reference = lambda x, labels: x[range(4), labels]  # noqa: E731
    passes(compare(picked, reference, X, np.arange(4), framework="jax"))


def test_a_reference_may_use_its_input_as_scratch_memory(compare):
    def reference(x):
        x -= x.max()
        return np.exp(x)

    result = compare(lambda x: (x - x.max()).exp(), reference, X, against="numpy")
    passes(result)
    assert "The reference writes to x" in str(result)


def test_gradients_in_a_dict_are_matched_by_key(compare):
    def fn(p):
        return p["w"] * p["b"].exp()

    def backward(grad, p):
        return {"b": grad * fn(p), "w": grad * p["b"].exp()}

    passes(compare(fn, fn, {"w": X, "b": X[::-1]}, backward=backward))


def test_a_module_keeps_its_state(compare):
    modules = [torch.nn.Sequential(torch.nn.Linear(8, 3), torch.nn.BatchNorm1d(3)) for _ in "ab"]
    before = [copy.deepcopy(each.state_dict()) for each in modules]
    assert compare(*modules, normal(16, 8)).ok
    assert diffharness.check_backward(modules[0], [normal(16, 8)], framework="torch").ok
    for module, state in zip(modules, before, strict=True):
        assert all(torch.equal(state[name], each) for name, each in module.state_dict().items())
        assert module.training
        assert all(each.grad is None for each in module.parameters())


def test_a_compiled_function_is_never_judged_in_eager_mode(compare):
    def plain(x):
        return x.sin()

    def doubling(graph, examples):
        return lambda *inputs: [2 * y for y in graph(*inputs)]

    with torch._dynamo.config.patch(recompile_limit=1):
        used_up = torch.compile(plain, backend="eager", dynamic=False)
        for size in (1, 2, 3):
            used_up(torch.ones(size))
        wrong = torch.compile(plain, backend=doubling)
        assert not compare(wrong, plain, X, wrt=[]).ok
        with torch.compiler.set_stance("force_eager"):
            assert not compare(wrong, plain, X[0], wrt=[]).ok
        assert torch._dynamo.config.recompile_limit == 1


def test_no_file_and_no_global_state_changes(compare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def state():
        generators = np.random.get_state()[1].tobytes(), torch.get_rng_state().numpy().tobytes()
        settings = jax.config.jax_enable_x64, torch.is_grad_enabled(), torch.get_default_dtype()
        return generators, np.geterr(), settings

    with torch.inference_mode(), np.errstate(all="raise"):
        before = state()
        first, second = (compare(jnp.sinh, torch.sin, X, framework="jax") for _ in range(2))
        assert diffharness.check_backward(
            torch.sin, [X], framework="torch", double_backward=True
        ).ok
        assert state() == before
    assert not first.ok
    assert [each.dump for each in first.findings] == [each.dump for each in second.findings]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fn": X}, "cannot be called"),
        ({"reference": None}, "reference is a NoneType"),
        ({"reference": lambda x: None}, "no array is returned"),
        ({"backward": X}, "backward is a ndarray"),
        ({"inputs": X}, "not a list"),
        ({"inputs": []}, "no array"),
        ({"inputs": [jnp.ones(3)]}, "Give a NumPy array"),
        ({"inputs": [X.astype(str)]}, "cannot be judged"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"reference_framework": "scipy"}, "unknown framework"),
        ({"device": "tpu"}, "unknown torch device"),
        ({"wrt": [1]}, "unknown array in wrt 1"),
        ({"wrt": 0.5}, "not a list of positions"),
        ({"inputs": [X.astype(int)], "wrt": 0}, "only a floating array"),
        ({"overwrites": "z"}, "unknown array in overwrites"),
        ({"allow": "fp8"}, "unknown value of allow"),
        ({"unsupported": "empty"}, "unknown kind of call"),
        ({"atol": 1}, "unknown option 'atol'"),
        ({"known": "missing.toml"}, "missing.toml"),
        ({"seed": -1}, "not a seed"),
        ({"out": ""}, "not a path"),
    ],
)
def test_wrong_use(changes, words):
    given = {"fn": torch.sin, "reference": np.sin, "inputs": [X], "framework": "torch"}
    with pytest.raises(UsageError, match=words):
        diffharness.compare(**(given | changes))
