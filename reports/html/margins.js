// How close the passes come to their bounds: a row for each backend, which opens to its dtypes.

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
  const places = [...groupBy(run.margins, (row) => row.place)];
  const backend = ([place, rows]) => marginsOf(place, rows, places.length === 1);
  return section(
    "margins",
    "How close the passes come",
    "Each check’s worst error over its bound: up to 1 passes. In half precision a right result can use nearly all of its bound.",
    h("div.card", paged(h("div"), places, 16, 100, backend, "backend"), axis),
    h(
      "p.legend",
      h("span", h("span.swatch.bar.pass"), "passes"),
      h("span", h("span.pin"), "the closest pass"),
      h("span", h("span.swatch.bar.fail"), "findings, known ones too"),
      h("span", "Heights and both sides are logarithmic."),
    ),
  );
}

/** A dtype whose passes are all exact has nothing to draw. */
function marginsOf(place, rows, open) {
  const exact = rows.filter((row) => row.closest === "0").map((row) => row.dtype);
  const drawn = rows.filter((row) => row.closest !== "0");
  const note = exact.length && `Every pass is exact in ${exact.join(", ")}.`;
  if (!drawn.length) return h("p.margins.muted", `${place}: every pass is exact.`);
  const added = (side) => drawn[0][side].map((_, i) => sum(drawn.map((row) => row[side][i])));
  const closest = drawn.reduce((a, b) => (Number(b.closest) > Number(a.closest) ? b : a));
  const whole = { ...closest, passes: added("passes"), findings: added("findings") };
  return folded(
    "details.margins",
    h("summary", marginRow(h("b", breakable(place)), whole)),
    () => [drawn.map((row) => marginRow(h("code", row.dtype), row)), h("p.muted.small", note)],
    open,
  );
}

function marginRow(label, row) {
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
  const share = Math.min(1, Math.max(0, 1 + Math.log10(Number(row.closest)) / decades));
  const title = passed ? `${row.closest} in ${row.closest_case}` : null;
  return h(
    "div.margin",
    label,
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
    h("span.closest.mono", { title }, passed ? row.closest : "none"),
  );
}
