// The findings by cause, with their filters. The filters live in the address, so a view can be shared.

const FILTERS = {
  status: (finding) => finding.status,
  op: (finding) => finding.op,
  backend: (finding) => finding.place,
  dtype: (finding) => finding.dtype,
  check: (finding) => finding.check,
};

const KNOWN_CAUSES = new Map(run.causes);

/** One key can have several causes: each known divergence, and what none of them explains. The
 * list has a row for each, which is the finding with that cause's checks and example. */
function partsOf(finding) {
  const isKnown = finding.kind === "known";
  const known = (finding.known ?? []).map(({ name, ...example }) => ({
    ...finding,
    ...(!isKnown && { kind: "known", status: "known", change: null, hint: null }),
    ...example,
    cause: { name, text: KNOWN_CAUSES.get(name) ?? name },
    divergence: name,
  }));
  return isKnown ? known : [finding, ...known];
}

for (const finding of run.findings) finding.parts = partsOf(finding);
const PARTS = run.findings
  .flatMap((finding) => finding.parts)
  .sort((a, b) => (a.status === "known") - (b.status === "known"));

function linkTo(part, filters = {}) {
  const [first] = run.findings[part.number].parts;
  const known = part.divergence !== first.divergence && part.divergence;
  return address({ finding: part.key, known, ...filters });
}

/** Findings of unknown cause are together only if they share a backend and a symptom. */
function causeKey(finding) {
  if (finding.kind === "absent") return JSON.stringify([finding.status]);
  return JSON.stringify([
    finding.kind === "known",
    finding.cause ?? [finding.place, finding.symptom],
  ]);
}

const byCause = (findings) => [...groupBy(findings, causeKey).values()];

const ABSENT = {
  fixed: "Failed in the baseline, and passes now",
  "not re-run": "Failed in the baseline, and was not run again",
};

function causeText(finding) {
  if (finding.kind === "absent") return ABSENT[finding.status] ?? "Failed in the baseline";
  return finding.cause ? capital(finding.cause.text) : "Cause unknown";
}

/** All that a search looks in. The blocks of the pages are parsed at the first search. */
function wordsOf(part) {
  const page = block(`page-${part.number}`);
  const own = (tab, index) =>
    (tab.known ?? undefined) === part.divergence && block(`dump-${part.number}-${index}`)?.case;
  return present([
    [part.key, part.status, part.hint, part.verdict, part.case, part.detail],
    [causeText(part), part.cause?.name],
    page?.dumps.map(own),
    part.kind === run.findings[part.number].kind && page?.cases.map(([id]) => id),
  ])
    .join(" ")
    .toLowerCase();
}

function matching(filters) {
  const words = (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return PARTS.filter(
    (part) =>
      Object.entries(FILTERS).every(([name, of]) => !filters[name] || of(part) === filters[name]) &&
      words.every((word) => (part.words ??= wordsOf(part)).includes(word)),
  );
}

/** What its status does not say: that it is new though it does not fail, or was known before. */
function changeTag(finding) {
  const words = present([
    finding.change === "new" && finding.status !== "new" && "new",
    finding.hint,
  ]);
  return words.length && h("em", ` (${words.join(", ")})`);
}

function findingRow(finding, filters) {
  return h(
    "a.row",
    { href: linkTo(finding, filters) },
    h("span.state", badge(finding.status)),
    h(
      "span.what",
      h("b", breakable(finding.op)),
      ` ${finding.check} · ${finding.dtype} · ${finding.symptom}`,
      changeTag(finding),
      h("span.detail", finding.detail),
    ),
    h("span.where", breakable(finding.place)),
    h("span.number", finding.checks && count(finding.checks, "case")),
  );
}

/** `kept` is a finding that must not be behind the button for more. */
function causeCard(findings, filters, kept) {
  const [first] = findings;
  const rows = Math.max(6, findings.indexOf(kept) + 1);
  return h(
    "div.card.cause",
    h(
      "header",
      h(
        "h3",
        causeText(first),
        !first.cause &&
          first.kind !== "absent" &&
          h("span.muted", ` · ${first.place} · ${first.symptom}`),
      ),
      first.kind === "known" && h("p.muted", "Known divergence ", h("code", first.cause.name)),
      first.cause?.remedy && h("p.muted", `Remedy: ${first.cause.remedy}`),
    ),
    paged(h("div.rows"), findings, rows, 100, (each) => findingRow(each, filters), "finding"),
  );
}

class FindingList {
  constructor() {
    const changed = () => {
      history.replaceState(null, "", address(this.filters));
      this.draw();
    };
    this.fields = {
      q: h("input", {
        type: "search",
        placeholder: "Search findings  ( / )",
        "aria-label": "Search findings",
        oninput: changed,
      }),
    };
    for (const [name, of] of Object.entries(FILTERS)) {
      const values = unique(PARTS.map(of));
      this.fields[name] = h(
        "select",
        { "aria-label": `Filter by ${name}`, onchange: changed },
        h("option", { value: "" }, `Any ${name}`),
        (name === "status" ? values : values.sort()).map((value) => h("option", { value }, value)),
      );
    }
    this.tally = h("p.tally", { role: "status" });
    this.list = h("div");
    this.element = section(
      "findings",
      "Findings by cause",
      null,
      run.findings.length
        ? [h("div.filters", { role: "search" }, Object.values(this.fields)), this.tally, this.list]
        : h(
            "p.card.empty",
            run.verdict.state === "passed" ? "No findings." : "No findings in what was judged.",
          ),
    );
    this.draw();
  }

  get filters() {
    return Object.fromEntries(
      Object.entries(this.fields).map(([name, field]) => [name, field.value]),
    );
  }

  set filters(wanted) {
    const before = address(this.filters);
    for (const [name, field] of Object.entries(this.fields)) {
      const value = wanted[name] ?? "";
      field.value = value;
      // A link from another night's report may ask for what this one lacks.
      if (field.value !== value) field.append(h("option", { value, selected: true }, value));
    }
    if (address(this.filters) !== before) this.draw();
  }

  /** The row of a finding, which is drawn if it was behind a button for more. */
  rowOf(part) {
    const link = linkTo(part, this.filters);
    const find = () =>
      [...this.list.querySelectorAll("a.row")].find((row) => row.getAttribute("href") === link);
    if (!find()) this.draw(part);
    return find();
  }

  draw(kept) {
    const { filters } = this;
    const groups = byCause(matching(filters));
    this.shown = groups.flat();
    const total = sum(Object.values(run.counts));
    const filtered = Object.values(filters).some(Boolean);
    const distinct = (of) => unique(this.shown.map(of).filter(Boolean)).length;
    const known = distinct((part) => part.divergence);
    replace(
      this.tally,
      filtered && `${figure(distinct((part) => part.key))} of `,
      count(total, "finding"),
      known ? `, with ${count(known, "known divergence")}. ` : ". ",
      total > run.findings.length &&
        `Only the ${figure(run.findings.length)} most urgent are in this file. `,
      filtered && h("a", { href: address({ at: "findings" }) }, "Clear the filters"),
    );
    const cards = Math.max(30, groups.findIndex((group) => group.includes(kept)) + 1);
    const card = (group) => causeCard(group, filters, kept);
    replace(
      this.list,
      groups.length
        ? paged(h("div"), groups, cards, 60, card, "cause")
        : h("p.card.empty", "No finding matches."),
    );
  }
}
