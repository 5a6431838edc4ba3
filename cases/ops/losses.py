"""Losses. Each is reduced to its mean, unless it takes a `reduction`."""

from __future__ import annotations

from diffharness import Tensor

from .activations import log_softmax, logsigmoid
from .parts import T, op, torch, wide

_SOME = {"rows": range(1, 5000), "n": range(1, 70000)}
_REDUCTION = {"reduction": ["mean", "none", "sum"]}
_PAIR = {"x": "rows n", "target": "rows n"}
_LABELS = Tensor("rows", dtype="int64", values=(0, "n"), special=["ignore_index"])
_SHARES = Tensor("rows n", values=(0, 1), grad=False)


def _reduced(losses: T, reduction: str) -> T:
    return losses if reduction == "none" else getattr(losses, reduction)()


@op(_PAIR, arguments=_REDUCTION, sizes=_SOME)
def mse_loss(x: T, target: T, reduction: str) -> T:
    return _reduced((x - target).square(), reduction)


@op(_PAIR, sizes=_SOME)
def l1_loss(x: T, target: T) -> T:
    return (x - target).abs().mean()


@op(_PAIR, arguments={"delta": [1.0, 0.5]}, sizes=_SOME)
def huber_loss(x: T, target: T, delta: float) -> T:
    gap = (x - target).abs()
    near = gap.clamp(max=delta)
    return torch.where(gap < delta, near * near / 2, delta * (gap - delta / 2)).mean()


@op(_PAIR, arguments={"beta": [1.0, 0.5]}, sizes=_SOME)
def smooth_l1_loss(x: T, target: T, beta: float) -> T:
    return huber_loss(x, target, beta) / beta


@op({"x": "rows n", "target": _LABELS}, arguments={"ignore_index": -100, **_REDUCTION}, sizes=_SOME)
def nll_loss(x: T, target: T, ignore_index: int, reduction: str) -> T:
    kept = target != ignore_index
    losses = torch.where(kept, -x.gather(1, (target * kept)[:, None])[:, 0], 0)
    return (
        (wide(losses).sum() / kept.sum()).to(x.dtype)
        if reduction == "mean"
        else _reduced(losses, reduction)
    )


@op(
    {"x": "rows n", "target": _LABELS},
    arguments={"ignore_index": -100, "label_smoothing": [0.0, 0.125]},
    sizes=_SOME,
)
def cross_entropy(x: T, target: T, ignore_index: int, label_smoothing: float) -> T:
    logs = log_softmax(x, -1)
    loss = nll_loss(logs, target, ignore_index, "mean")
    if not label_smoothing:
        return loss
    return (1 - label_smoothing) * loss - label_smoothing * logs[target != ignore_index].mean()


@op({"x": Tensor("rows n", values=(2**-14, 1)), "target": _SHARES}, sizes=_SOME)
def binary_cross_entropy(x: T, target: T) -> T:
    return -(target * x.log() + (1 - target) * (1 - x).log()).mean()


@op({"x": "rows n", "target": _SHARES}, sizes=_SOME)
def binary_cross_entropy_with_logits(x: T, target: T) -> T:
    return ((1 - target) * x - logsigmoid(x)).mean()


@op({"x": "rows n", "target": _SHARES}, sizes=_SOME)
def kl_div(x: T, target: T) -> T:
    """Summed over a row, with the mean over the rows."""
    entropy = target * torch.where(target > 0, target, 1).log()
    return (entropy - target * x).sum() / len(x)


@op({"a": "rows n", "b": "rows n"}, sizes=_SOME)
def cosine_similarity(a: T, b: T) -> T:
    """A norm below 1e-8 counts as that."""
    norms = (wide(x).square().sum(1, keepdim=True).clamp(min=1e-16).sqrt() for x in (a, b))
    first, second = (x / norm.to(x.dtype) for x, norm in zip((a, b), norms, strict=True))
    return (first * second).sum(1)


@op(
    {
        "log_probs": Tensor("t b c", values="negative"),
        "targets": Tensor("b s", dtype="int64", values=(1, "c")),
    },
    sizes={"t": [7, 2, 12], "s": [3, 1, 2], "b": [2, 1, 5], "c": range(2, 300)},
    where=lambda t, s: t >= 2 * s,
)
def ctc_loss(log_probs: T, targets: T) -> T:
    """For each sample, of full length, with the blank at class 0."""
    never, pad = torch.finfo(wide(log_probs).dtype).min / 16, torch.nn.functional.pad
    states = pad(torch.stack([targets, 0 * targets], -1).flatten(1), (1, 0))
    may_skip = states != pad(states, (2, 0))[:, :-2]
    emitted = wide(log_probs).gather(2, states.expand(len(log_probs), -1, -1))
    paths = pad(emitted[0, :, :2], (0, states.shape[1] - 2), value=never)
    for step in emitted[1:]:
        stepped, skipped = (pad(paths, (n, 0), value=never)[:, :-n] for n in (1, 2))
        paths = paths.logaddexp(stepped).logaddexp(torch.where(may_skip, skipped, never)) + step
    return -paths[:, -1].logaddexp(paths[:, -2]).to(log_probs.dtype)
