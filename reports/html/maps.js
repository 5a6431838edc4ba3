// Arrays as heat maps, with the figures of the cell under the pointer or the arrow keys.

const SPECIAL = { nan: ["NaN", NaN], inf: ["+∞", Infinity], "-inf": ["−∞", -Infinity] };
const numberOf = (text) => SPECIAL[text]?.[1] ?? Number(text);
const spelled = (text) => SPECIAL[text]?.[0] ?? text;

function rounded(text, digits = 4) {
  const value = numberOf(text);
  if (!Number.isFinite(value)) return spelled(text);
  const plain = !value || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5);
  return plain
    ? String(Number(value.toPrecision(digits)))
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
    write: rounded,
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
  // Only 1 reads as 1.
  write: (text, digits) => (rounded(text, digits) === "1" ? text : rounded(text, digits)),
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

/** An element's index in its array, from its place in a window, row by row. */
function indexAt(array, window, at) {
  const [row, column] = [Math.floor(at / window.columns), at % window.columns];
  const index = [...window.lead, window.top + row, window.left + column];
  return index.slice(index.length - array.shape.length);
}

const elementName = (array, window, at) =>
  `${array.name}[${indexAt(array, window, at).join(", ") || "()"}]`;

function windowOf(array, window) {
  const [height, width] = [1, 1, ...array.shape].slice(-2);
  const span = (start, length, whole) => (length < whole ? `${start}:${start + length}` : ":");
  const index = [
    ...window.lead,
    span(window.top, window.rows, height),
    span(window.left, window.columns, width),
  ];
  return array.shape.length
    ? `${array.name}[${index.slice(-array.shape.length).join(", ")}]`
    : array.name;
}

/** One cursor over several maps of the same window. */
class Cursor {
  constructor(window, describe) {
    Object.assign(this, {
      window,
      describe,
      marks: [],
      readout: h("p.readout", { "aria-live": "polite" }),
    });
  }

  move(row, column) {
    const clamp = (value, length) => Math.max(0, Math.min(length - 1, value));
    this.at = [clamp(row, this.window.rows), clamp(column, this.window.columns)];
    for (const mark of this.marks) fill(mark, { y: this.at[0], x: this.at[1] }, []);
    const pairs = this.describe(this.at[0] * this.window.columns + this.at[1]);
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
function heatMap(label, texts, scale, cursor, { view, tallest = 320, drawn = [] } = {}) {
  const { rows, columns } = cursor.window;
  view ??= [0, 0, columns, rows];
  const side = Math.max(rows, columns);
  const roomy = side <= (drawn.length ? 9 : 8);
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
      const short = scale.write(text, side > 6 ? 3 : 4);
      const size = Math.min(15 / unit, 1.5 / Math.max(short.length, roomy ? 5 : 0));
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
