// The frame around both pages, the address that chooses between them, and the keyboard.

const list = new FindingList();
const home = overview(list);
const reportTitle = document.title;
const view = { page: null, finding: null, scroll: 0 };

const KEYS = [
  ["/", "Search the findings"],
  ["j  k", "Next and previous finding"],
  ["Enter", "Open the finding in focus"],
  ["Esc", "Back to all findings"],
  ["c", "Copy a finding’s replay command"],
  ["← ↑ → ↓", "Move over a heat map in focus"],
  ["t", "Light or dark"],
  ["?", "These keys"],
];
const help = h(
  "dialog.card",
  { "aria-label": "Keys" },
  h("h2", "Keys"),
  table(
    null,
    KEYS.map(([key, what]) => [h("kbd", key), what]),
  ),
  h("form", { method: "dialog" }, h("button", "Close")),
);

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

function bar() {
  const { state } = run.verdict;
  const jump = (at, text) => h("a", { href: address({ at }) }, text);
  return h(
    "header.top",
    h(
      "div",
      h("a.brand", { href: address({ at: "verdict" }) }, "diffharness"),
      badge(state, state === "nothing shown" ? state : `run ${state}`),
      h("span.muted.stamp", [when(run.started), ...run.selection].join(" · ")),
      h(
        "nav",
        { "aria-label": "Sections" },
        jump("grid", "Grid"),
        jump("findings", "Findings"),
        jump("about", "Coverage"),
      ),
      h("button", { type: "button", onclick: switchTheme }, "Theme"),
      h("button.keys", { type: "button", onclick: () => help.showModal() }, "Keys"),
    ),
  );
}

function show(page) {
  if (view.page === home) view.scroll = scrollY;
  if (view.page !== page) view.page ? view.page.replaceWith(page) : document.body.append(page);
  view.page = page;
}

function route() {
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (fields.finding === undefined) showOverview(fields);
  else showFinding(fields.finding, Number(fields.dump ?? 0));
}

function showOverview(fields) {
  const left = view.finding;
  show(home);
  view.finding = null;
  document.title = reportTitle;
  list.filters = fields;
  if (fields.at) {
    // Taken out of the address, so that the same link works twice and Back keeps the place.
    history.replaceState(null, "", address(list.filters));
    if (fields.at === "verdict") scrollTo(0, 0);
    else document.getElementById(fields.at)?.scrollIntoView();
  } else if (left) {
    list.element.querySelector(`[data-number="${left.number}"]`)?.focus({ preventScroll: true });
    scrollTo(0, view.scroll);
  }
}

function showFinding(key, dump) {
  const finding = run.findings.find((each) => each.key === key);
  const back = address(list.filters);
  const order = list.shown.includes(finding) ? list.shown : run.findings;
  const place = order.indexOf(finding);
  const scroll = finding && finding === view.finding ? scrollY : 0;
  show(
    finding
      ? findingPage(finding, dump, [order[place - 1], order[place + 1]], back)
      : unknownPage(key, back),
  );
  view.finding = finding;
  document.title = key;
  view.page.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, scroll);
}

function stepThrough(by) {
  if (view.page !== home)
    return view.page.querySelector(`[rel=${by > 0 ? "next" : "prev"}]`)?.click();
  const stops = [...list.element.querySelectorAll("a.row, button.more")];
  const at = stops.indexOf(document.activeElement);
  stops[at < 0 ? 0 : at + by]?.focus();
}

function search() {
  history.pushState(null, "", address(list.filters));
  route();
  list.fields.q.focus();
}

const ACTIONS = new Map(
  Object.entries({
    "/": search,
    j: () => stepThrough(1),
    k: () => stepThrough(-1),
    c: () => view.page.querySelector(".command .copy")?.click(),
    t: switchTheme,
    "?": () => help.showModal(),
    Escape: () => view.page.querySelector(".back")?.click(),
  }),
);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
  const typing = event.target.matches("input, select, textarea");
  const action = !typing
    ? ACTIONS.get(event.key)
    : event.target === list.fields.q &&
      ["Enter", "ArrowDown"].includes(event.key) &&
      (() => stepThrough(1));
  if (!action) return;
  event.preventDefault();
  action();
});

history.scrollRestoration = "manual";
addEventListener("hashchange", route);
document.body.append(bar(), help);
route();
