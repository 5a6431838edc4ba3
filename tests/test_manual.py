"""The manual: its links, and the op that it walks through."""

import re
from pathlib import Path

import pytest

from diffharness import registry
from diffharness.op import traits_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", re.sub("`.*?`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_every_convention_and_kind_of_call_is_documented():
    words = set(re.findall(r"`([^`]+)`", (ROOT / "docs" / "ops.md").read_text()))
    for op in registry.ops().values():
        choices = [choice for each in op.conventions.values() for choice in each]
        kinds = [name for name in traits_of(op) if not name.startswith("rank_")]
        assert {*op.conventions, *choices, *kinds} <= words


def test_the_op_that_the_manual_adds(shell):
    text = (ROOT / "docs" / "extending.md").read_text().partition("## An op\n")[2]
    site = shell.folder / "site"
    (site / "lower-1.dist-info").mkdir(parents=True)
    (site / "lower.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    (site / "lower-1.dist-info" / "METADATA").write_text("Name: lower\nVersion: 1\n")
    (site / "lower-1.dist-info" / "entry_points.txt").write_text(
        "[diffharness.ops]\nlower = lower:OP\n[diffharness.families]\nlower = lower:families\n"
    )
    (shell.folder / "mine.py").write_text(
        "import numpy as np\n"
        "def right(x, k): return np.tril(x, k)\n"
        "def back(grad_y, x, k): return np.tril(grad_y, k)\n"
        "def wrong(x, k): return np.tril(x, -k)\n"
    )
    shell.env["PYTHONPATH"] += f":{site}"
    options = ("--op=lower", "--framework=numpy", "--backward=mine.py:back")
    assert "16 pass" in shell("check", "mine.py:right", *options)
    text = shell("check", "mine.py:wrong", *options, status=1)
    assert "the sign of k is reversed" in text
    assert "off the diagonal" in text
    assert re.search(r"x = \[\[[^,]+\]\]", text)
