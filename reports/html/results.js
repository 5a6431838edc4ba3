// A result: a map of the whole array, and the figures of one window of it.

const LEVELS = ["none wrong", "under half wrong", "half or more wrong", "all wrong"];

const isOver = (ratio) => numberOf(ratio) > 1;

function resultCard(result) {
  const size = result.shape.reduce((a, b) => a * b, 1);
  return h(
    "div.card.result",
    h(
      "h3",
      h("code", result.name),
      h(
        "span.muted",
        ` ${result.shape.join("×") || "scalar"}, ${figure(result.wrong)} of ${figure(size)} wrong`,
      ),
      result.pattern && `, ${result.pattern}`,
    ),
    size && new Zoom(result).elements,
  );
}

/** The window on show, which the maps of the whole array and a menu choose. */
class Zoom {
  constructor(result) {
    const { windows } = result;
    const option = (each) =>
      h("option", windowOf(result, each), each.ratio.split(",").some(isOver) ? " wrong" : " right");
    this.result = result;
    this.menu = h(
      "select",
      {
        "aria-label": `Part of ${result.name}`,
        onchange: () => this.show(windows[this.menu.selectedIndex]),
      },
      windows.map(option),
    );
    this.maps = result.maps.map((map) => new WholeMap(result, map, this));
    this.remark = h("span.muted", { role: "status" });
    this.body = h("div");
    this.elements = [
      this.maps.length && [
        h(
          "div.whole",
          this.maps.map((map) => map.element),
        ),
        h(
          "p.legend",
          LEVELS.map((words, level) => h("span", h(`span.swatch.level-${level}`), words)),
          h("span", h("span.key.window"), "shown below; click to move it"),
        ),
      ],
      h(
        "p.zoom",
        windows.length > 1 ? this.menu : h("code.muted", windowOf(result, windows[0])),
        this.remark,
      ),
      this.body,
      windows.length < result.tiles &&
        h(
          "p.muted.small",
          `This file has the figures of ${figure(windows.length)} of its ${figure(result.tiles)} parts. The dump has all.`,
        ),
    ];
    this.show(windows[0]);
  }

  show(window, at = window.worst, remark = "") {
    this.window = window;
    this.menu.selectedIndex = this.result.windows.indexOf(window);
    this.remark.textContent = remark;
    for (const map of this.maps) map.outline(window);
    replace(this.body, windowMaps(this.result, window, at));
  }

  /** To the nearest element that has figures: a wrong one, and in this plane, if there is one. */
  goTo(spans, hasWrong) {
    let best = { cost: Infinity };
    for (const window of this.result.windows) {
      const isElsewhere = String(window.lead) !== String(this.window.lead);
      window.ratio.split(",").forEach((ratio, at) => {
        const index = indexAt(this.result, window, at);
        const gaps = spans.map(({ axis, first, last }) =>
          Math.max(0, first - index[axis], index[axis] - last),
        );
        const cost = 4 * sum(gaps) + 2 * (hasWrong && !isOver(ratio)) + isElsewhere;
        if (cost < best.cost) best = { cost, window, at };
      });
    }
    this.show(
      best.window,
      best.at,
      best.cost < 2 ? "" : "The nearest that this file has figures for.",
    );
  }
}

/** One axis or two of a result, in bins that say how many of their elements are wrong. */
class WholeMap {
  constructor(result, { axes, steps, levels }, zoom) {
    this.result = result;
    this.axes = axes.map((axis, i) => {
      const length = result.shape[axis];
      const bins = Math.ceil(length / steps[i]);
      return { axis, name: result.axes[axis], start: 0, length, step: steps[i], bins };
    });
    const [across, down] = [this.axes.at(-1), this.axes.at(-2)];
    const [columns, rows] = [across.bins, down?.bins ?? 1];
    const unit = Math.min(28, 576 / columns, 320 / rows);
    const path = (level) =>
      [...levels]
        .map((each, i) =>
          +each === level ? `M${i % columns} ${Math.floor(i / columns)}h1v1h-1z` : "",
        )
        .join("");
    const under = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const bin = (offset, extent, bins) =>
        Math.max(0, Math.min(bins - 1, Math.floor((offset / extent) * bins)));
      const row = bin(event.clientY - box.top, box.height, rows);
      const column = bin(event.clientX - box.left, box.width, columns);
      return [this.spans(down ? [row, column] : [column]), +levels[row * columns + column]];
    };
    const readout = h("p.muted.small.pointed");
    const span = ({ name, first, last }) => `${name} ${first}${last > first ? `–${last}` : ""}`;
    this.mark = svg("rect.window", { height: 1 });
    const map = svg(
      "svg.bins",
      {
        viewBox: `0 0 ${columns} ${rows}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `Where ${result.name} is wrong, by ${this.axes.map((each) => each.name).join(" and ")}`,
        style: { height: `${Math.max(22, rows * unit)}px` },
        onpointermove: (event) => {
          const [spans, level] = under(event);
          readout.textContent = `${spans.map(span).join(", ")}: ${LEVELS[level]}`;
        },
        onpointerleave: () => replace(readout),
        onpointerup: (event) => {
          const [spans, level] = under(event);
          zoom.goTo(spans, level > 0);
        },
      },
      [1, 2, 3].map((level) => svg(`path.level-${level}`, { d: path(level) })),
      this.mark,
    );
    this.element = h("figure", framed(map, Math.max(56, columns * unit), across, down), readout);
  }

  /** The indices of a bin, along each axis. */
  spans(bins) {
    return this.axes.map(({ axis, name, length, step }, i) => {
      const [first, last] = [bins[i] * step, Math.min(length, (bins[i] + 1) * step) - 1];
      return { axis, name, first, last };
    });
  }

  outline(window) {
    const [first, last] = [0, window.rows * window.columns - 1].map((at) =>
      indexAt(this.result, window, at),
    );
    const extents = this.axes.map(({ axis, step }) => {
      const start = Math.floor(first[axis] / step);
      return [start, Math.floor(last[axis] / step) + 1 - start];
    });
    const [[x, width], [y, height] = [0, 1]] = extents.reverse();
    fill(this.mark, { x, y, width, height }, []);
  }
}

/** A map of at most `width` pixels, with the name and some indices of each of its axes. */
function framed(map, width, across, down) {
  const ticks = (selector, edge, { name, start, length, step = 1, bins = length }, most) => {
    const gap = 2 ** Math.ceil(Math.log2(Math.max(1, length / most)));
    const round = Array.from({ length: Math.ceil(length / gap) }, (_, i) => i * gap);
    const chosen = [
      ...round.filter((i) => i < length - 1 && (!i || i < length - 0.7 * gap)),
      length - 1,
    ];
    const tick = (i) =>
      h("span", { style: { [edge]: `${(100 * (i + 0.5)) / step / bins}%` } }, String(start + i));
    const digits = `${String(start + length - 1).length}ch`;
    return [
      h(`span.name${selector}`, name),
      h(
        `div.ticks${selector}`,
        { "aria-hidden": "true", style: { "--digits": digits } },
        chosen.map(tick),
      ),
    ];
  };
  const fitting = ({ start, length }) =>
    Math.min(width, 290) / (12 + 7 * String(start + length).length);
  return h(
    "div.frame",
    { style: { "--width": `${width}px` } },
    across && ticks(".across", "left", across, fitting(across)),
    down && ticks(".down", "top", down, Math.min(8, down.bins > 8 ? down.bins / 4 : 8)),
    map,
  );
}

function windowMaps(result, window, at) {
  const [expected, got, bound, ratio] = ["expected", "got", "bound", "ratio"].map((name) =>
    window[name].split(","),
  );
  const cursor = new Cursor(window, (i) => [
    ["", elementName(result, window, i)],
    ["expected", spelled(expected[i])],
    ["got", spelled(got[i])],
    ["bound", spelled(bound[i])],
    ["error over bound", spelled(ratio[i])],
  ]);
  const axis = (back, start, length) =>
    result.axes.at(back) && { name: result.axes.at(back), start, length };
  const [across, down] = [axis(-1, window.left, window.columns), axis(-2, window.top, window.rows)];
  const width = window.columns * Math.min(96, 320 / Math.max(window.rows, window.columns));
  const values = valueScale([...expected, ...got]);
  const maps = [
    ["Expected", expected, values],
    ["Got", got, values],
    ["Error over bound", ratio, RATIO_SCALE],
  ].map(([title, texts, scale]) =>
    h(
      "figure",
      h("figcaption", title),
      framed(heatMap(`${title}, of ${result.name}`, texts, scale, cursor), width, across, down),
      scaleKey(scale),
    ),
  );
  cursor.move(Math.floor(at / window.columns), at % window.columns);
  return [h(`div.maps${window.columns > 3 ? ".broad" : ""}`, maps), cursor.readout];
}
