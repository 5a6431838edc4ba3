// The frame around both pages, the address that chooses between them, and the keyboard.

const list = new FindingList();
const home = overview(list);
const reportTitle = document.title;
/** `origin` is the link by which the overview was left, and `scroll` where that stood. */
const view = { page: null, finding: null, origin: null, scroll: 0 };
home.addEventListener("click", (event) => (view.origin = event.target.closest("a")));

const THEME = "diffharness-theme";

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
  withStorage((storage) => storage.setItem(THEME, root.dataset.theme));
}

/** A CI server may serve the page in a sandbox, which has no storage. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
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
        jump("grid", "Ops"),
        jump("findings", "Findings"),
        jump("about", "Coverage"),
      ),
      h("button", { type: "button", onclick: switchTheme }, "Theme"),
      h("button.keys", { type: "button", onclick: () => help.showModal() }, "Keys"),
    ),
  );
}

function show(page) {
  if (view.page !== page) view.page ? view.page.replaceWith(page) : document.body.append(page);
  view.page = page;
}

function route() {
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (view.page === home) view.scroll = scrollY;
  list.filters = fields;
  if (fields.finding === undefined) showOverview(fields);
  else showFinding(fields);
}

function showOverview(fields) {
  const left = view.finding;
  show(home);
  view.finding = null;
  document.title = reportTitle;
  if (fields.at) {
    // Taken out of the address, so that the same link works twice and Back keeps the place.
    // A bare "#" would send a page that is still loading to its top.
    history.replaceState(null, "", new URL(address(list.filters), location).href.replace(/#$/, ""));
    if (fields.at === "verdict") scrollTo(0, 0);
    else document.getElementById(fields.at)?.scrollIntoView();
  } else if (left) returnFrom(left);
  else if (Object.values(list.filters).some(Boolean)) list.element.scrollIntoView();
}

/** To the link that led to the finding, or else to its row. */
function returnFrom(finding) {
  const links = [linkTo(finding), linkTo(finding, list.filters)];
  const isOrigin = view.origin?.isConnected && links.includes(view.origin.getAttribute("href"));
  const link = isOrigin ? view.origin : list.rowOf(finding);
  scrollTo(0, view.scroll);
  link?.focus({ preventScroll: true });
  (link ?? list.element).scrollIntoView({ block: "nearest" });
}

function showFinding(fields) {
  const whole = run.findings.find((each) => each.key === fields.finding);
  const chosen = whole && choose(whole, fields);
  const finding = chosen?.finding;
  const order = list.shown.includes(finding) ? list.shown : PARTS;
  const place = order.indexOf(finding);
  // Another dump of the same finding keeps the place.
  const scroll = finding && fields.dump && finding.key === view.finding?.key ? scrollY : 0;
  show(
    finding
      ? findingPage(chosen, [order[place - 1], order[place + 1]], list.filters)
      : unknownPage(fields.finding, address(list.filters)),
  );
  view.finding = finding;
  document.title = fields.finding;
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

fill(document.documentElement, { "data-theme": withStorage((each) => each.getItem(THEME)) }, []);
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
document.body.append(bar(), help);
route();
