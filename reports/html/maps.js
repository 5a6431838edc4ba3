// Arrays as heat maps, with the figures of the cell under the pointer or the arrow keys.

const SPECIAL = { nan: ["NaN", NaN], inf: ["+∞", Infinity], "-inf": ["−∞", -Infinity] };
const numberOf = (text) => SPECIAL[text]?.[1] ?? Number(text);
const spelled = (text) => SPECIAL[text]?.[0] ?? text;

function rounded(text) {
  const value = numberOf(text);
  if (!Number.isFinite(value)) return spelled(text);
  const plain = !value || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return plain
    ? String(Number(value.toPrecision(4)))
    : value.toExponential(2).replace(/\.?0*e\+?/, "e");
}

const mix = (colour, share) =>
  `color-mix(in oklab, var(--${colour}) ${Math.round(100 * share)}%, var(--zero))`;
const ramp = (...stops) => `linear-gradient(to right, ${stops.join(", ")})`;

/** Purple below zero and green above, which no common colour blindness confuses. */
function valueScale(texts, strength = 1) {
  const reach = Math.max(
    0,
    ...texts.map((text) => Math.abs(numberOf(text))).filter(Number.isFinite),
  );
  return {
    paint(value) {
      if (!Number.isFinite(value)) return { fill: "var(--special)", strong: true };
      const share = reach && (strength * Math.abs(value)) / reach;
      return { fill: mix(value < 0 ? "below" : "above", share), strong: share > 0.68 };
    },
    labels: [rounded(String(-reach)), "0", rounded(String(reach))],
    gradient: ramp(mix("below", strength), "var(--zero)", mix("above", strength)),
  };
}

/** Pale up to the bound, then a step to strong colours that deepen with each decade. */
const RATIO_SCALE = {
  paint(ratio) {
    if (ratio <= 1) return { fill: mix("within", 0.3 * ratio) };
    return {
      fill: mix("beyond", 0.72 + 0.28 * Math.min(1, Math.log10(ratio) / 4)),
      strong: true,
      wrong: true,
    };
  },
  labels: ["0", "1", "≥ 10⁴"],
  gradient: ramp(
    "var(--zero)",
    `${mix("within", 0.3)} 50%`,
    `${mix("beyond", 0.72)} 50%`,
    mix("beyond", 1),
  ),
};

const scaleKey = (scale) =>
  h(
    "div.scale",
    { "aria-hidden": "true", style: { "--ramp": scale.gradient } },
    scale.labels.map((label) => h("span", label)),
  );

/** An element's index in its array, from its place in a window. */
function indexOf(array, plane, row, column) {
  const index = [...plane.lead, plane.top + row, plane.left + column];
  return `${array.name}[${array.shape.length ? index.slice(-array.shape.length).join(", ") : "()"}]`;
}

function windowOf(array, plane) {
  const [height, width] = [1, 1, ...array.shape].slice(-2);
  const span = (start, length, whole) => (length < whole ? `${start}:${start + length}` : ":");
  const index = [
    ...plane.lead,
    span(plane.top, plane.rows, height),
    span(plane.left, plane.columns, width),
  ];
  return array.shape.length
    ? `${array.name}[${index.slice(-array.shape.length).join(", ")}]`
    : array.name;
}

/** One cursor over several maps of the same window. */
class Cursor {
  constructor(plane, describe) {
    Object.assign(this, {
      plane,
      describe,
      marks: [],
      readout: h("p.readout", { "aria-live": "polite" }),
    });
  }

  move(row, column) {
    const clamp = (value, length) => Math.max(0, Math.min(length - 1, value));
    this.at = [clamp(row, this.plane.rows), clamp(column, this.plane.columns)];
    for (const mark of this.marks) fill(mark, { y: this.at[0], x: this.at[1] }, []);
    const pairs = this.describe(...this.at, this.at[0] * this.plane.columns + this.at[1]);
    replace(
      this.readout,
      pairs.map(([name, value]) => h("span", name && `${name} `, h("b", value), " ")),
    );
  }

  key(event) {
    const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[
      event.key
    ];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.move(this.at[0] + step[0], this.at[1] + step[1]);
  }
}

/** Browsers lay out type badly at a fraction of a unit, so it is set large and scaled down. */
const lettering = (selector, x, y, size, text) =>
  svg(selector, { transform: `translate(${x} ${y}) scale(${size / 10})` }, text);

/** Drawn in cells: the window's first is the unit square. `view` is [x, y, width, height]. */
function heatMap(label, texts, scale, cursor, { view, tallest = 300, drawn = [] } = {}) {
  const { rows, columns } = cursor.plane;
  view ??= [0, 0, columns, rows];
  const side = Math.max(rows, columns);
  const roomy = side <= (drawn.length ? 9 : 6);
  const unit = Math.min(tallest / view[3], 420 / view[2], drawn.length ? 150 : 96);
  const cells = [];
  const marks = [];
  texts.forEach((text, i) => {
    const [y, x] = [Math.floor(i / columns), i % columns];
    const { fill: colour, strong, wrong } = scale.paint(numberOf(text));
    cells.push(
      svg("rect.cell", {
        x,
        y,
        width: 1,
        height: 1,
        "data-cell": `${y},${x}`,
        style: { fill: colour },
      }),
    );
    const tone = strong ? ".strong" : "";
    if (roomy || text in SPECIAL) {
      const short = rounded(text);
      const size = Math.min(15 / unit, 1.4 / Math.max(short.length, roomy ? 5 : 0));
      marks.push(
        lettering(
          `text${tone}`,
          x + 0.5,
          y + (drawn.length && roomy ? 0.14 + size / 4 : 0.5),
          size,
          short,
        ),
      );
    } else if (wrong) marks.push(svg("circle.wrong", { cx: x + 0.5, cy: y + 0.5, r: 0.13 }));
  });
  const mark = svg("rect.cursor", { width: 1, height: 1 });
  cursor.marks.push(mark);
  const point = ({ target }) =>
    target.dataset.cell && cursor.move(...target.dataset.cell.split(",").map(Number));
  return svg(
    `svg.map${side > 13 ? ".dense" : ""}`,
    {
      viewBox: view.join(" "),
      tabindex: 0,
      role: "img",
      "aria-label": `${label}. The arrow keys move over its cells.`,
      style: { "max-width": `${unit * view[2]}px` },
      onpointerover: point,
      onpointerdown: point,
      onkeydown: (event) => cursor.key(event),
    },
    cells,
    svg("g.marks", marks, mark, drawn),
  );
}

function resultCard(result) {
  const size = result.shape.reduce((a, b) => a * b, 1);
  const body = h("div");
  const show = (plane) => replace(body, resultMaps(result, plane));
  const isWrong = (plane) => plane.ratio.split(",").some((text) => numberOf(text) > 1);
  const choose = (event) => show(result.planes[event.target.selectedIndex]);
  const planes = result.shape.slice(0, -2).reduce((a, b) => a * b, 1);
  if (result.planes.length) show(result.planes[0]);
  return h(
    "div.card.result",
    h(
      "header",
      h(
        "h3",
        h("code", result.name),
        h(
          "span.muted",
          ` ${result.shape.join("×") || "scalar"}, ${figure(result.wrong)} of ${figure(size)} wrong`,
        ),
      ),
      result.planes.length > 1
        ? h(
            "select",
            { "aria-label": `Plane of ${result.name}`, onchange: choose },
            result.planes.map((plane) =>
              h("option", windowOf(result, plane), isWrong(plane) ? " wrong" : " right"),
            ),
          )
        : result.planes.map((plane) => h("code.muted", windowOf(result, plane))),
    ),
    body,
    size &&
      planes > result.planes.length &&
      h(
        "p.muted.small",
        `The worst ${result.planes.length} of ${figure(planes)} planes. The dump has all.`,
      ),
  );
}

function resultMaps(result, plane) {
  const [expected, got, bound, ratio] = ["expected", "got", "bound", "ratio"].map((name) =>
    plane[name].split(","),
  );
  const cursor = new Cursor(plane, (row, column, i) => [
    ["", indexOf(result, plane, row, column)],
    ["expected", spelled(expected[i])],
    ["got", spelled(got[i])],
    ["bound", spelled(bound[i])],
    ["error over bound", spelled(ratio[i])],
  ]);
  const values = valueScale([...expected, ...got]);
  const maps = [
    ["Expected", expected, values],
    ["Got", got, values],
    ["Error over bound", ratio, RATIO_SCALE],
  ].map(([title, texts, scale]) =>
    h(
      "figure",
      h("figcaption", title),
      heatMap(`${title}, of ${result.name}`, texts, scale, cursor),
      scaleKey(scale),
    ),
  );
  cursor.move(...plane.worst);
  return [h("div.maps", maps), cursor.readout];
}

function inputFigure(input, picture) {
  const values = input.values.split(",");
  const cursor = new Cursor(input, (row, column, i) => [
    ["", indexOf(input, input, row, column)],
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
        key.map(([kind, word, has]) => has && h("span", h(`span.key.${kind}`), named(kind) ?? word)),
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
