// An input as a heat map, with what the op draws on it.

function inputFigure(input, picture) {
  const values = input.values.split(",");
  const cursor = new Cursor(input, (i) => [
    ["", elementName(input, input, i)],
    ["is", spelled(values[i])],
  ]);
  const scale = valueScale(values, picture ? 0.45 : 1);
  const map = heatMap(
    `The input ${input.name}`,
    values,
    scale,
    cursor,
    picture ? drawing(input, picture) : { tallest: 200 },
  );
  const [y0, x0, y1, x1] = picture?.focus ?? [0, 0, 0, 0];
  cursor.move(Math.floor((y0 + y1) / 2) - input.top, Math.floor((x0 + x1) / 2) - input.left);
  const named = (kind) => picture.words[kind];
  const key = picture && [
    ["box", "box", picture.boxes.length],
    ["bin", "bins", picture.bins.length],
    ["point", "samples", picture.points.length],
    ["focus", "worst element", picture.focus],
  ];
  return h(
    "figure.input",
    h(
      "figcaption",
      h("code", windowOf(input, input)),
      h("span.muted", ` of ${input.shape.join("×") || "a scalar"}`),
    ),
    h("div.canvas", map),
    key &&
      h(
        "p.legend",
        key.map(
          ([kind, word, has]) => has && h("span", h(`span.key.${kind}`), named(kind) ?? word),
        ),
      ),
    cursor.readout,
  );
}

/** The boxes, bins and samples, in a view that reaches past the map as far as they do, within reason. */
function drawing(input, { boxes, bins, points, focus }) {
  const shift = (mark) => mark.map((value, i) => value - (i % 2 ? input.left : input.top));
  const reached = [...boxes, ...bins].map(shift);
  const extent = (axis, length, start, whole) => {
    const [ends, slack] = [
      reached.flatMap((mark) => [mark[axis], mark[axis + 2]]),
      Math.max(2, length / 2),
    ];
    const low = start ? 0 : Math.max(-slack, Math.min(0, ...ends));
    const high =
      start + length < whole ? length : Math.min(length + slack, Math.max(length, ...ends));
    return [low, high - low];
  };
  const [y, height] = extent(0, input.rows, input.top, input.shape.at(-2));
  const [x, width] = extent(1, input.columns, input.left, input.shape.at(-1));
  const side = Math.max(width, height);
  const tallest = side > 3 ? 340 : 240;
  const pad = 12 / Math.min(tallest / height, 420 / width, 150);
  const gutter = pad * (1 + 0.55 * String(Math.max(input.top + input.rows, 9)).length);
  // The numbers of rows and columns, at most about a dozen of each.
  const ticks = (start, length) =>
    Array.from({ length }, (_, i) => i).filter((i) => (start + i) % Math.ceil(side / 12) === 0);
  // A path, since a rectangle of no width or height is not drawn, and an empty box must be.
  const outline = (kind) => (mark) => {
    const [y0, x0, y1, x1] = shift(mark);
    const isPoint = y0 === y1 && x0 === x1;
    return svg(`path.${kind}${isPoint ? ".empty" : ""}`, { d: `M${x0} ${y0}H${x1}V${y1}H${x0}Z` });
  };
  const dot = ([row, column]) => `M${column} ${row}h0`;
  return {
    view: [x - gutter, y - 1.6 * pad, width + gutter + pad, height + 2.2 * pad],
    tallest,
    drawn: [
      ticks(input.top, input.rows).map((i) =>
        lettering("text.tick", x - gutter / 2, i + 0.5, pad, String(input.top + i)),
      ),
      ticks(input.left, input.columns).map((i) =>
        lettering("text.tick", i + 0.5, y - 0.9 * pad, pad, String(input.left + i)),
      ),
      bins.map(outline("bin")),
      boxes.map(outline("box")),
      focus && outline("focus")(focus),
      points.length &&
        svg(`path.point${points.length > 200 ? ".many" : ""}`, {
          d: points.map(shift).map(dot).join(""),
        }),
    ],
  };
}
