// Building blocks. Text from a run enters the page only as text nodes and attribute values.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style")
      for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Children may be nested, and `condition && child` adds nothing when the condition fails. */
const present = (children) => children.flat(Infinity).filter(Boolean);

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(element, properties, rest);
}

/** h("a.button", {href}, "text", child): the properties are optional. */
const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);
const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);
const replace = (element, ...children) => element.replaceChildren(...present(children));

function block(name) {
  const element = document.getElementById(`data-${name}`);
  return element && JSON.parse(element.textContent);
}

const run = block("run");
run.findings.forEach((finding, number) => {
  finding.number = number;
  finding.place = `${finding.backend}/${finding.device}`;
});

const figure = new Intl.NumberFormat("en-US").format;
const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const unique = (values) => [...new Set(values)];
const few = (names, most) =>
  names.slice(0, most).join(", ") +
  (names.length > most ? ` and ${figure(names.length - most)} more` : "");
const when = (iso) => iso.replace(/T(\d\d:\d\d).*\+00:00$/, " $1 UTC");
const packages = (versions) =>
  Object.entries(versions)
    .map((pair) => pair.join(" "))
    .join(", ");
const versionsOf = (label) => run.backends.find((each) => each.label === label)?.versions ?? {};
const upgradesOf = (label) => (run.baseline?.versions ?? []).filter(([owner]) => owner === label);
/** A first word with a digit or an underscore is a name, and keeps its case. */
const capital = (text) =>
  text.replace(/^[a-z](?=[a-z-]*(?:[ ,:]|$))/, (letter) => letter.toUpperCase());

/** A name that wraps between its words, and not within one. */
const breakable = (name) => name.split(/(?<=[_./@])/).map((word, i) => [i && h("wbr"), word]);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

/** The address of a view. Slashes stay, so that a finding's link reads as its key. */
function address(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return "#" + new URLSearchParams(given).toString().replaceAll("%2F", "/");
}

// No state is told by colour alone: each has a word and a shape.
const ICONS = {
  fail: "M4.5 4.5l7 7m0-7l-7 7",
  pass: "M3.5 8.5l3 3 6-7",
  warn: "M3 9c1.5-3 3.2-3 5-1s3.5 2 5-1",
  known: "M8 3.5l4.5 4.5L8 12.5 3.5 8z",
  idle: "M4.5 8h7",
  halt: "M8 3.5v5.5m0 3v.2",
};
const TONES = {
  new: "fail",
  "still failing": "fail",
  failing: "fail",
  failed: "fail",
  mismatch: "fail",
  error: "fail",
  crash: "fail",
  fixed: "pass",
  pass: "pass",
  passed: "pass",
  imprecise: "warn",
  known: "known",
  "now known": "known",
  incomplete: "halt",
  "nothing shown": "halt",
  "not re-run": "halt",
};
const toneOf = (word) => (Object.hasOwn(TONES, word) ? TONES[word] : "idle");
const icon = (tone) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[tone] }));

function badge(word, label = word) {
  return h(
    `span.badge.${toneOf(word)}${word === "new" ? ".solid" : ""}`,
    icon(toneOf(word)),
    label,
  );
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page served over plain HTTP has no clipboard API.
    const focused = document.activeElement;
    const field = document.body.appendChild(h("textarea.hidden-label", text));
    field.select();
    const copied = document.execCommand("copy");
    field.remove();
    focused?.focus();
    return copied;
  }
}

function copyButton(text, what, label = "Copy") {
  const button = h(
    "button.copy",
    { type: "button", "aria-label": `Copy ${what}`, "aria-live": "polite" },
    label,
  );
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text)) ? "Copied" : "Select and copy it";
    setTimeout(() => (button.textContent = label), 1600);
  });
  return button;
}

const REPLAY_FROM = "Run it in the run’s output folder, which holds this report.";
const command = (text) => h("div.command", h("code", text), copyButton(text, "the replay command"));
const notice = (tone, ...children) => h(`p.notice.${tone}`, icon(tone), h("span", children));

function section(id, title, lead, ...children) {
  return h("section", { id }, h("h2", title), lead && h("p.lead", lead), children);
}

function table(heads, rows) {
  return h(
    "div.scroll",
    h(
      "table.plain",
      heads &&
        h(
          "thead",
          h(
            "tr",
            heads.map((head) => h("th", { scope: "col" }, head)),
          ),
        ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            row.map((cell) => h("td", cell)),
          ),
        ),
      ),
    ),
  );
}

/** A `details` element whose content is built when it is first opened. */
function folded(selector, summary, content, open = false) {
  const details = h(selector, { open }, summary);
  const build = () => details.append(...present([content()]));
  if (open) build();
  else details.addEventListener("toggle", build, { once: true });
  return details;
}

/** The first few items, and a button for more: a long list costs nothing until it is asked for. */
function paged(container, items, first, step, draw, noun) {
  let shown = 0;
  const more = h("button.more", {
    type: "button",
    onclick: () => add(step)[0].querySelector("a")?.focus(),
  });
  function add(number) {
    const added = items.slice(shown, (shown += number)).map((item) => draw(item));
    more.remove();
    container.append(...added);
    const left = items.length - shown;
    if (left > 0) {
      more.textContent =
        left > step
          ? `Show ${step} more of ${count(left, noun)}`
          : `Show ${count(left, `more ${noun}`)}`;
      container.append(more);
    }
    return added;
  }
  add(first);
  return container;
}
