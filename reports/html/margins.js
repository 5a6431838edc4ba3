// The two pictures of a whole run: the grid of what ran, and how close the passes come.

const MOST_ROWS = 16;

function gridSection() {
  const ofPlace = groupBy(run.cells, (cell) => cell.place);
  const missing = run.baseline?.missing ?? [];
  const started = run.backends.flatMap((each) =>
    each.devices.map((device) => `${each.label}/${device}`),
  );
  const idle = unique([...missing, ...(run.wholeGrid ? started : [])]).filter(
    (place) => !ofPlace.has(place),
  );
  const ops = unique([...run.cells.map((cell) => cell.op), ...(run.filters.ops ?? [])]).sort();
  const gone = idle.filter((place) => missing.includes(place));
  const places = unique([...gone, ...ofPlace.keys(), ...idle]);
  const card = (place) =>
    h(
      "div.card.place",
      h("h3", place),
      ofPlace.has(place)
        ? placeTable(ofPlace.get(place), ops)
        : gone.includes(place)
          ? notice("fail", "Not run, though it ran in the baseline.")
          : h("p.absent", "Not run"),
    );
  const key = [
    ["pass", "passed"],
    ["fail", "failed"],
    ["warn", "imprecise"],
    ["known", "known"],
    ["idle", "nothing shown"],
  ];
  const limits = Object.entries(run.filters).filter(([, values]) => values.length);
  const lead = [
    "A cell counts the checks with its worst verdict, and leads to their findings. ",
    limits.length &&
      `The run was limited to ${limits.map(([name, values]) => `the ${name} ${few(values, 6)}`).join("; ")}.`,
  ];
  return section(
    "grid",
    "What ran",
    lead,
    paged(h("div.places"), places, 12, 24, card, "backend"),
    h(
      "p.legend",
      key.map(([tone, word]) => h("span", h(`span.swatch.${tone}`, icon(tone)), word)),
      h("span", h("span.swatch.unrun"), "not run"),
    ),
  );
}

function placeTable(cells, ops) {
  const ofOp = groupBy(cells, (cell) => cell.op);
  const absent = run.wholeGrid ? ops.filter((op) => !ofOp.has(op)) : [];
  const row = (op) =>
    h(
      "tr",
      h("th", { scope: "row" }, op),
      run.dtypes.map((dtype) => h("td", tile(ofOp.get(op).find((cell) => cell.dtype === dtype)))),
    );
  const body = h("tbody");
  const grid = h(
    "div.scroll",
    h(
      "table.grid",
      h(
        "thead",
        h(
          "tr",
          h("td"),
          run.dtypes.map((dtype) => h("th", { scope: "col" }, dtype)),
        ),
      ),
      body,
    ),
  );
  // The cells come failing first, and a table too long to show whole keeps that order.
  const order = ofOp.size > MOST_ROWS ? [...ofOp.keys()] : [...ofOp.keys()].sort();
  return [
    paged(grid, order, MOST_ROWS, 100, row, "op", body),
    absent.length && h("p.absent", `Not run: ${few(absent, 8)}`),
  ];
}

function tile(cell) {
  if (!cell) return h("span.tile.unrun", run.wholeGrid ? "not run" : "no data");
  const { counts } = cell;
  const title = Object.entries(counts)
    .map(([verdict, number]) => `${figure(number)} ${verdict}`)
    .join(", ");
  const ranked = [
    ["fail", cell.failing],
    ["warn", counts.imprecise],
    ["known", counts.known],
    ["pass", counts.pass],
  ];
  const [tone, number] = ranked.find((pair) => pair[1]) ?? ["idle"];
  const inside = [icon(tone), number ? figure(number) : "n/a"];
  const label = { title, "aria-label": `${cell.op} in ${cell.dtype} on ${cell.place}: ${title}` };
  if (tone === "pass" || tone === "idle")
    return h(`span.tile.${tone}`, { ...label, role: "img" }, inside);
  const href = address({ op: cell.op, backend: cell.place, dtype: cell.dtype, at: "findings" });
  return h(`a.tile.${tone}`, { ...label, href }, inside);
}

function marginSection() {
  if (!run.margins.length) return null;
  const [within] = run.scale.within;
  const [beyond] = run.scale.beyond;
  const tick = (share, text) => h("span", { style: { left: `${100 * share}%` } }, text);
  const power = (exponent, sign = "") => [sign, "10", h("sup", String(exponent).replace("-", "−"))];
  const axis = h(
    "div.margin.axis",
    { "aria-hidden": "true" },
    h("span"),
    h(
      "div.side",
      Array.from({ length: within }, (_, i) => tick(i / within, power(i - within, i ? "" : "≤"))),
      tick(1, h("b", "1")),
    ),
    h("div.side", tick(0.5, power(beyond / 2)), tick(1, power(beyond, "≥"))),
    h("span.closest", "closest"),
  );
  const backend = ([place, rows]) => h("div.margins", h("h3", place), rows.map(marginRow));
  return section(
    "margins",
    "How close the passes come",
    "Each check’s worst error over its bound: up to 1 passes. In half precision a right result can use nearly all of its bound.",
    h(
      "div.card",
      paged(h("div"), [...groupBy(run.margins, (row) => row.place)], 12, 24, backend, "backend"),
      axis,
    ),
    h(
      "p.legend",
      h("span", h("span.swatch.bar.pass"), "passes"),
      h("span", h("span.pin"), "the closest pass"),
      h("span", h("span.swatch.bar.fail"), "findings, known ones too"),
      h("span", "Heights and both sides are logarithmic."),
    ),
  );
}

function marginRow(row) {
  const tallest = Math.log1p(Math.max(...row.passes, ...row.findings));
  const bars = (bins, from, perDecade) =>
    bins.map((number, i) => {
      const [low, high] = [i, i + 1].map((edge) =>
        (10 ** (from + edge / perDecade)).toPrecision(2),
      );
      const range =
        from && !i
          ? `up to ${high}`
          : !from && i === bins.length - 1
            ? `from ${low}`
            : `from ${low} to ${high}`;
      const height = number ? `${Math.max(8, (100 * Math.log1p(number)) / tallest)}%` : "0";
      return h("i", {
        title: number ? `${count(number, "check")} ${range}` : null,
        style: { height },
      });
    });
  const [decades, perDecade] = run.scale.within;
  const passed = row.closest !== null;
  const share = passed && Math.min(1, Math.max(0, 1 + Math.log10(row.closest) / decades));
  const title = passed ? `${row.closest} in ${row.closest_case}` : null;
  return h(
    "div.margin",
    h("span.mono", row.dtype),
    h(
      "div.side.pass",
      { role: "img", "aria-label": `${figure(sum(row.passes))} passes` },
      bars(row.passes, -decades, perDecade),
      passed && h("span.pin", { title, style: { left: `${100 * share}%` } }),
    ),
    h(
      "div.side.fail",
      { role: "img", "aria-label": `${count(sum(row.findings), "check")} over the bound` },
      bars(row.findings, 0, run.scale.beyond[1]),
    ),
    h("span.closest.mono", { title }, passed ? row.closest.toPrecision(3) : "none"),
  );
}
