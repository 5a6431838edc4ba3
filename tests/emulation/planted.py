"""The two examples of a kernel, each with one fault at a time."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"
SIGNATURE = "torch::Tensor planted(std::string name, torch::Tensor x, torch::Tensor weight)"

#: A fault's symptom; then the text that it replaces and its own, in the extension and in Triton.
FAULTS = {
    "over_read_times_zero": (
        "out-of-bounds",
        ("i < n ? Sum(x[row + i]) : Sum(0)", "Sum(x[row + i]) * (i < n)"),
        (", mask=i < n, other=0).to(tl.float32)", ").to(tl.float32) * (i < n)"),
    ),
    "race": (
        "race",
        ("__syncthreads();  // for sums[0]", ""),
        ("result, mask=i < n", "result, mask=(i <= n) & (row + i < tl.num_programs(0) * n)"),
    ),
    "one_block_short": ("nan", ("<<<rows,", "<<<rows - 1,"), ("[(rows,)]", "[(rows - 1,)]")),
    "not_contiguous": ("value", ("x = x.contiguous();", ""), ("x = x.contiguous()", "pass")),
    "half_accumulator": (
        "value",
        ("at::acc_type<T, true>", "T"),
        ("tl.zeros([BLOCK], tl.float32)", "tl.zeros([BLOCK], x.dtype.element_ty)"),
    ),
}


def _with(file, change):
    text = (EXAMPLES / file).read_text()
    assert change is None or text.count(change[0]) == 1, change
    return text.replace(*change) if change else text


def triton_source(fault):
    return _with("triton_op.py", FAULTS[fault][2] if fault else None)


def cuda_source():
    """Of `planted(name, x, weight)`. The name "" is that of the right twin."""
    changes = {"": None, **{name: each[1] for name, each in FAULTS.items()}}
    head = _with("rms_norm.cu", None).partition("constexpr")[0]
    parts, calls = [head], []
    for name, change in changes.items():
        body = _with("rms_norm.cu", change).removeprefix(head).partition("PYBIND11")[0]
        parts.append(f"namespace planted_{name} {{\n{body}}}")
        calls.append(f'if (name == "{name}") return planted_{name}::rms_norm(x, weight, 1e-6);')
    return "\n".join([*parts, SIGNATURE, "{", *calls, "return {}; }"])
