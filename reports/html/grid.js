// What ran: each failing cell, then every op by category. Nothing here scrolls sideways.

const CELLS = run.grid.cells.map(([op, place, dtype, ...counts]) => ({
  op: run.grid.ops[op],
  place: run.grid.places[place],
  dtype: run.grid.dtypes[dtype],
  counts,
}));
const CELLS_OF_OP = groupBy(CELLS, (cell) => cell.op);
const CELLS_OF_PLACE = groupBy(CELLS, (cell) => cell.place);

/** A suite of one op lacks none of the others. */
const GENERAL_PLACES = run.grid.places.filter(
  (place) => run.grid.whole && CELLS_OF_PLACE.get(place).some((cell, _, [a]) => cell.op !== a.op),
);

/** Up to so many rows start unfolded. */
const FEW_OPS = 16;
const FEW_PLACES = 4;

/** With more failing cells than this, each failing op has one tile for all of its own. */
const MOST_TILES = 600;

function addUp(cells) {
  const counts = run.grid.counts.map((_, i) => sum(cells.map((cell) => cell.counts[i])));
  const named = Object.fromEntries(run.grid.counts.map((name, i) => [name, counts[i]]));
  return { ...named, skipped: named.inconclusive + named.unsupported, all: sum(counts) };
}

/** The checks with the worst verdict, out of all. `href` is followed if that is a finding. */
function tile(label, cells, href) {
  const counts = addUp(cells);
  const worst = ["failing", "imprecise", "known", "pass"].find((name) => counts[name]);
  const [tone, number] = [toneOf(worst), counts[worst] ?? 0];
  const title = run.grid.counts
    .filter((name) => counts[name])
    .map((name) => `${figure(counts[name])} ${name}`)
    .join(", ");
  const isLink = href && worst && worst !== "pass";
  const isSparse = tone !== "fail" && 2 * counts.skipped >= counts.all;
  const share = figure(number) + (number < counts.all ? ` of ${figure(counts.all)}` : "");
  return h(
    `${isLink ? "a" : "span"}.tile.${tone}${isSparse ? ".sparse" : ""}`,
    { title, href: isLink && href },
    h("span", breakable(label)),
    h("b", icon(tone), counts.all ? share : "not run"),
  );
}

const linkOf = ({ op, place, dtype }) => address({ op, backend: place, dtype, at: "findings" });
const inOrder = (cells) =>
  cells.toSorted((a, b) => run.grid.dtypes.indexOf(a.dtype) - run.grid.dtypes.indexOf(b.dtype));

function placeLine([place, cells]) {
  const tiles = inOrder(cells).map((cell) => tile(cell.dtype, [cell], linkOf(cell)));
  return h("div.line", h("span.muted", breakable(place)), h("div.tiles", tiles));
}

const opName = (op) => h("code.op", breakable(op));

function failingCard() {
  const failing = CELLS.filter((cell) => cell.counts[run.grid.counts.indexOf("failing")]);
  const ops = [...groupBy(failing, (cell) => cell.op)];
  const named = (cell) => tile(`${cell.place} ${cell.dtype}`, [cell], linkOf(cell));
  const summed = (op, cells) =>
    tile(few(unique(cells.map((cell) => cell.place)), 1), cells, linkOf({ op }));
  const row = ([op, cells]) =>
    h(
      "div.line",
      opName(op),
      h("div.tiles", failing.length > MOST_TILES ? summed(op, cells) : inOrder(cells).map(named)),
    );
  return (
    ops.length &&
    h(
      "div.card.group",
      { id: "failing-ops" },
      h("h3", count(ops.length, "failing op")),
      paged(h("div.ops"), ops, 400, 400, row, "failing op"),
    )
  );
}

function opRow(op, open) {
  const ofPlace = groupBy(CELLS_OF_OP.get(op) ?? [], (cell) => cell.place);
  const places = run.grid.places.filter(
    (each) => ofPlace.has(each) || GENERAL_PLACES.includes(each),
  );
  const tiles = places.map((place) => tile(place, ofPlace.get(place) ?? []));
  return folded(
    "details.of-op",
    h("summary.line", opName(op), h("div.tiles", tiles.length ? tiles : tile("", []))),
    () => [...ofPlace].map((pair) => [placeLine(pair), reasonsOf(pair[0], op)]),
    open,
  );
}

function categoryCard({ name, ops, counts }) {
  const isSmall = run.grid.ops.length * run.grid.places.length <= FEW_PLACES;
  const said = (key, label) => counts[key] && badge(key, `${figure(counts[key])} ${label}`);
  return folded(
    "details.card.group",
    h(
      "summary",
      h("h3", name),
      h("span.muted", count(ops.length, "op")),
      h(
        "span.badges",
        [said("failing", "failed"), said("imprecise", "imprecise"), said("known", "known")],
        [said("pass", "passed"), said("skipped", "did not run")],
      ),
    ),
    () => paged(h("div.ops"), ops, 50, 100, (op) => opRow(op, isSmall), "op"),
    run.grid.ops.length <= FEW_OPS,
  );
}

/** Both the categories and their ops have the failing ones first. */
function categories() {
  const { ops, categories: names } = run.grid;
  const cellsOf = (op) => CELLS_OF_OP.get(op) ?? [];
  const passes = new Map(ops.map((op) => [op, !addUp(cellsOf(op)).failing]));
  const other = names.some(Boolean) ? "Other ops" : "All ops";
  return [...groupBy([...ops.keys()], (i) => names[i] || other)]
    .map(([name, numbers]) => {
      const own = numbers.map((i) => ops[i]).sort((a, b) => passes.get(a) - passes.get(b));
      return { name, ops: own, counts: addUp(own.flatMap(cellsOf)) };
    })
    .sort((a, b) => !a.counts.failing - !b.counts.failing || a.name.localeCompare(b.name));
}

function gridSection() {
  const key = [
    ["fail", "failed"],
    ["warn", "imprecise"],
    ["known", "known"],
    ["pass", "passed"],
  ];
  const limits = Object.entries(run.filters).filter(([, values]) => values.length);
  const lead = [
    "A tile counts the checks with its worst verdict, out of all. Open an op for its dtypes. ",
    limits.length &&
      `The run was limited to ${limits.map(([name, values]) => `the ${name} ${few(values, 6)}`).join("; ")}.`,
  ];
  return section(
    "grid",
    "Ops",
    lead,
    failingCard(),
    categories().map(categoryCard),
    h(
      "p.legend",
      key.map(([tone, word]) => h("span", h(`span.swatch.${tone}`, icon(tone)), word)),
      h("span", h("span.swatch.idle.sparse"), "half or more did not run"),
    ),
  );
}
