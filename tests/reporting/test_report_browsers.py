"""report.html in Chromium and in Firefox, served over HTTP as a CI artifact is."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import report_support
from playwright.sync_api import expect
from report_support import GAIN, baseline, record, render, save
from support import saved

import diffharness
from diffharness.cuda import Module, Unavailable

real, server = report_support.real, report_support.server
tab, visit = report_support.tab, report_support.visit

ROOT = Path(__file__).parents[2]
OWN = {"framework": "numpy", "dtypes": "float32", "select": "*-own*", "name": "mine"}
SHARED = "pool/mine/cpu/float32/forward/value"

RACE = """__global__ void total(float* y) {
  if (threadIdx.x == 0) y[0] = 1;
  // <b>no barrier</b>
  if (threadIdx.x == 1) y[1] = y[0];
}
"""


@pytest.fixture(scope="module")
def edges(tmp_path_factory):
    """A local function that is wrong in its last row and column, and its gradient."""

    def forward(x, k):
        y = np.tril(x, k)
        y[63:], y[:, 47:] = 7, 7
        return y

    def backward(grad_y, x, k):
        return np.tril(grad_y, k) + (np.arange(x.shape[1]) % 4 == 0).astype(x.dtype)

    out, x = tmp_path_factory.mktemp("edges"), np.arange(64 * 48, dtype="float32") + 10
    cases = [{"x": x.reshape(64, 48), "k": 99}]
    diffharness.check("tril", forward, backward=backward, cases=cases, out=out, shrink=0, **OWN)
    return out


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    (source := tmp_path_factory.mktemp("kernel") / "total.cu").write_text(RACE)
    try:
        module = Module(source, kernels=["total"])
    except Unavailable as error:
        pytest.skip(str(error))

    def racing(x, k):
        module.launch("total", 1, 2, np.zeros(2, "float32"))

    out, cases = tmp_path_factory.mktemp("race"), [{"x": [[1]], "k": 0}]
    diffharness.check("tril", racing, cases=cases, devices="cuda-host", out=out, shrink=0, **OWN)
    source.unlink()
    render(out)
    return out


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    """The benchmark's 300 ops, on two of its backends."""
    benchmark, folder = runpy.run_path(ROOT / "benchmarks/report.py"), tmp_path_factory.mktemp("c")
    seeds, places = benchmark["make_seeds"](folder), benchmark["PLACES"][:2]
    benchmark["make_run"](seeds, folder / "run", records=4200, places=places, failing=30, known=4)
    render(folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Forty new findings, keys with several causes, and checks that did not run."""
    new = [record("error", op=f"op{n:02}", backend=f"b{n % 2}") for n in range(40)]
    records = [
        *new,
        record("mismatch", op="pool", known="rare", dump="rare", detail="rare's symptom"),
        *[record("mismatch", op="pool", known="common", dump="common", detail="its own")] * 3,
        record("error", op="op00", backend="b0", known="partly"),
        record("mismatch", op="wide", dtype="uint64"),
        *(record(op="sparse", worst=0.9998), record(op="sparse", dtype="int8", worst=0)),
        *[record("unsupported", op="sparse", detail="no strides")] * 65,
        *(record("unsupported", op="sparse", detail=f"no rank_{n}") for n in range(20)),
    ]
    labels = {each.finding: "new" for each in records if each.finding and not each.known}
    out = save(
        tmp_path_factory.mktemp("night") / "run",
        records,
        baseline=baseline(labels, known=[new[0].finding]),
        causes={name: f"the {name} cause" for name in ("rare", "common", "partly")},
    )
    render(out)
    return out


def click(element, x, y):
    """At these shares of its width and height."""
    box = element.bounding_box()
    element.click(position={"x": x * box["width"], "y": y * box["height"]})


def overflowing(page):
    """What sticks out of the window, or scrolls sideways, apart from code."""
    return page.evaluate(
        """[...document.querySelectorAll("html, .scroll, .card:not(pre), .tile")]
        .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.className)"""
    )


def test_the_whole_array_and_a_zoom_to_its_figures(visit, edges):
    page = visit(edges, "#finding=tril/mine/cpu/float32/forward/value")
    expect(page.locator(".result h3")).to_have_text(
        "y 64×48, 111 of 3,072 wrong, all in the last row or in the last column"  # noqa: RUF001
    )
    whole = page.locator(".whole")
    expect(whole.locator(".name")).to_have_text(["column", "row"])
    assert whole.locator(".ticks.down span").all_inner_texts()[-2:] == ["56", "63"]
    filled = whole.locator("path.level-3").evaluate(
        """(path) => Array.from({length: 64}, (_, y) => Array.from({length: 48},
        (_, x) => path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))))"""
    )
    assert np.array_equal(filled, np.pad(np.zeros((63, 47)), (0, 1), constant_values=1))
    for row, column, got in ((63, 3, 7), (20, 47, 7), (30, 20, 1470)):
        click(whole.locator("svg"), (column + 0.5) / 48, (row + 0.5) / 64)
        figures = [f"y[{row}, {column}]", str(10 + 48 * row + column), str(got)]
        assert page.locator("#results .readout b").all_inner_texts()[:3] == figures
    expect(page.locator("#results .map").nth(1)).to_contain_text("1470")


def test_a_gradient_on_a_phone_and_what_to_fill_in(visit, edges):
    page = visit(edges, "#finding=tril/mine/cpu/float32/backward/value", width=390)
    expect(page.locator(".result h3")).to_contain_text("grad_x 64×48, 768 of 3,072 wrong")  # noqa: RUF001
    expect(page.locator(".result h3")).to_contain_text("all in every fourth column")
    notice = page.locator(".summary .notice")
    expect(notice).to_contain_text("fill in function = ... and backward = ... before you run it")
    expect(notice).to_contain_text("add --function FILE.py:NAME --backward FILE.py:NAME")
    assert overflowing(page) == []


def test_a_race_shows_both_accesses_when_the_source_is_gone(visit, race):
    page = visit(race, "#finding=tril/mine/cuda-host/float32/forward/race", width=390)
    lines = RACE.split("\n")
    expect(page.locator("#source mark code")).to_have_text([lines[3], lines[1]])
    expect(page.locator("#source h3")).to_contain_text(["thread (1, 0, 0)", "thread (0, 0, 0)"])
    expect(page.locator("#source .source").first).to_contain_text("<b>no barrier</b>")
    assert overflowing(page) == []


@pytest.mark.parametrize("width", [390, 1920])
def test_hundreds_of_ops_show_each_failing_cell_and_fold_the_rest(visit, catalogue, width):
    page = visit(catalogue, width=width)
    failing = [each for each in saved(catalogue) if each["finding"] and not each["known"]]
    tiles = page.locator("#failing-ops .tile").evaluate_all(
        """(tiles) => tiles.filter((tile) => tile.checkVisibility()).map((tile) =>
        `${tile.closest(".line").firstChild.textContent} ${tile.firstChild.textContent}`)"""
    )
    assert sorted(tiles) == sorted("{op} {backend}/{device} {dtype}".format(**f) for f in failing)
    expect(page.locator("#skipped")).to_contain_text("cuda-host is not a GPU")
    categories = page.locator("details.group")
    has_failure = ["failed" in text for text in categories.all_inner_texts()]
    assert has_failure == sorted(has_failure, reverse=True)
    assert (len(has_failure), page.locator(".of-op").count()) == (12, 0)
    assert page.locator("#margins").bounding_box()["height"] < 500

    categories.first.locator("summary").click()
    expect(page.locator(".of-op")).to_have_count(25)
    page.locator(".of-op .op").first.click()
    expect(page.locator(".of-op[open] a.tile.fail").first).to_be_visible()
    broken = page.locator(".op").evaluate_all(
        """(names) => names.flatMap((name) => [...name.childNodes]).filter((word) => {
          const range = new Range();
          range.selectNodeContents(word);
          return range.getClientRects().length > 1;
        }).map((word) => word.textContent)"""
    )
    assert broken == overflowing(page) == []


def test_a_flood_of_failing_cells_is_a_tile_for_each_op(visit, tmp_path):
    records = [record("error", op=f"op{n % 7}", backend=f"b{n // 7:02}") for n in range(630)]
    render(out := save(tmp_path / "run", records))
    page = visit(out)
    expect(page.locator("#failing-ops .tile")).to_have_text(["b00/cpu and 89 more90"] * 7)


def test_what_did_not_run_and_the_closest_pass(visit, night):
    page = visit(night, width=390)
    expect(page.locator("#failing-ops .tile", has_text="uint64")).to_be_visible()
    page.locator(".stat", has_text="85did not run").click()
    row = page.locator(".backends details", has_text="mine/cpu")
    expect(page.locator("#skipped h2")).to_be_in_viewport()
    row.locator("summary").click()
    expect(row.locator(".reason", has_text="sparse")).to_have_count(21)
    expect(row.locator(".reason", has_text="65 checks")).to_contain_text("non-contiguous arrays")

    page.locator("details.group > summary").click()
    page.locator(".of-op .op", has_text="sparse").click()
    expect(page.locator(".of-op[open] .tile.sparse", has_text="float32")).to_contain_text("1 of 86")
    expect(page.locator(".of-op[open]")).to_contain_text("65 did not run. It does not take non-")

    margins = page.locator(".margins", has_text="mine/cpu")
    expect(margins.locator(".closest")).to_have_text("0.9998")
    margins.locator("summary").click()
    expect(margins).to_contain_text("Every pass is exact in int8")
    assert overflowing(page) == []


def test_each_known_divergence_is_listed_and_each_dump_has_its_own_cause(visit, night):
    page = visit(night, "#status=known")
    names = page.locator("#findings .cause header code").all_inner_texts()
    assert sorted(names) == ["common", "partly", "rare"]
    assert all(f"`{name}`" in (night / "summary.md").read_text() for name in names)
    expect(page.locator(".tally")).to_contain_text("with 3 known divergences")
    page.locator(".cause", has_text="The common cause").locator(".row").click()
    summary = page.locator(".summary")
    expect(summary).to_contain_text("The common cause.Symptomits own")
    expect(page.locator(".tabs [aria-current]")).to_contain_text("common")
    page.locator(".tabs a", has_text="rare").click()
    expect(summary).to_contain_text("The rare cause.Symptomrare's symptom")
    expect(visit(night, f"#finding={SHARED}").locator(".summary")).to_contain_text("The rare cause")


def test_a_findings_link_keeps_the_filters(visit, night):
    expect(visit(night, "#at=findings").locator("#findings h2")).to_be_in_viewport()
    page = visit(night, "#backend=b1/cpu&q=op3")
    expect(page.locator("#findings h2")).to_be_in_viewport()
    page.locator("#findings .row", has_text="op33").click()
    expect(page).to_have_title("op33/b1/cpu/float32/forward/value")
    page = visit(night, page.evaluate("location.hash"))
    for step, op in (("Next", "op35"), ("Previous", "op33"), ("Previous", "op31")):
        page.get_by_role("link", name=step).click()
        expect(page.locator("h1")).to_contain_text(op)
    expect(page.get_by_role("link", name="Previous")).to_have_count(0)
    page.get_by_role("link", name="All findings").click()
    expect(page.locator("#findings .row")).to_have_count(5)
    expect(page.locator("#findings .row:focus")).to_be_in_viewport()


def test_escape_leaves_the_focus_in_view_and_a_finding_was_known(visit, night):
    page = visit(night)
    expect(page.locator(".brief").first).to_contain_text("in part, was known last night")
    page.locator("#new .brief a").first.click()
    expect(page.locator(".tags")).to_contain_text("new (was known last night)")
    page.keyboard.press("Escape")
    expect(page.locator("#new a:focus")).to_be_in_viewport()

    page = visit(night, "#finding=op39/b1/cpu/float32/forward/value")  # behind a button for more
    expect(page.locator(".tags")).not_to_contain_text("was known")
    page.keyboard.press("Escape")
    expect(page.locator(".row:focus", has_text="op39")).to_be_in_viewport()


def test_a_case_is_found_and_the_other_backends_fit_a_phone(visit, real):
    page = visit(real, f"#finding={GAIN}", width=390)
    expect(page.locator(".summary")).to_contain_text("Run it in the run’s output folder")  # noqa: RUF001
    expect(page.locator(".command code")).to_contain_text("diffharness replay failures/")
    expect(page.locator("#others tbody tr")).to_have_count(5)
    assert overflowing(page) == []
    case = page.locator("#cases code").last.inner_text()
    assert case != next(each["case"] for each in saved(real) if each["finding"] == GAIN)
    page.keyboard.press("/")
    page.get_by_label("Search findings").fill(f"{case} scaled")
    expect(page.locator("#findings .row")).to_have_count(1)


@pytest.mark.parametrize("where", ["file", "http", "sandbox"])
def test_the_theme_outlives_a_reload_where_there_is_storage(visit, edges, where):
    page = visit(edges, "?sandbox" * (where == "sandbox"))
    if where == "file":
        page.goto((edges / "report.html").as_uri())
    colour = "getComputedStyle(document.body).backgroundColor"
    before = page.evaluate(colour)
    page.get_by_role("button", name="Theme").click()
    chosen = page.evaluate(colour)
    page.reload()
    assert before != chosen
    assert page.evaluate(colour) == (before if where == "sandbox" else chosen)
    page.locator("#failing-ops .tile").click()
    expect(page.get_by_label("Filter by op")).to_have_value("tril")
