// The findings by cause, with their filters. The filters live in the address, so a view can be shared.

const FILTERS = {
  status: (finding) => finding.status,
  op: (finding) => finding.op,
  backend: (finding) => finding.place,
  dtype: (finding) => finding.dtype,
  check: (finding) => finding.check,
};

const linkTo = (finding) => address({ finding: finding.key });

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

function matching(filters) {
  const words = (filters.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return run.findings.filter((finding) => {
    if (
      Object.entries(FILTERS).some(([name, of]) => filters[name] && of(finding) !== filters[name])
    )
      return false;
    finding.words ??= [
      finding.key,
      finding.status,
      finding.verdict,
      finding.case,
      finding.detail,
      causeText(finding),
      finding.cause?.name,
      ...Object.keys(finding.known ?? {}),
    ]
      .join(" ")
      .toLowerCase();
    return words.every((word) => finding.words.includes(word));
  });
}

/** One that is new and does not fail the run says so beside its status. */
const newTag = (finding) =>
  finding.change === "new" && finding.status !== "new" && h("em", " (new)");

function findingRow(finding) {
  return h(
    "a.row",
    { href: linkTo(finding), "data-number": finding.number },
    h("span.state", badge(finding.status)),
    h(
      "span.what",
      h("b", finding.op),
      ` ${finding.check} · ${finding.dtype} · ${finding.symptom}`,
      newTag(finding),
      h("span.detail", finding.detail),
    ),
    h("span.where", finding.place),
    h("span.number", finding.checks && count(finding.checks, "case")),
  );
}

function causeCard(findings) {
  const [first] = findings;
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
    paged(h("div.rows"), findings, 6, 100, findingRow, "finding"),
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
      const values = unique(run.findings.map(of));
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

  draw() {
    this.shown = byCause(matching(this.filters)).flat();
    const total = sum(Object.values(run.counts));
    const filtered = Object.values(this.filters).some(Boolean);
    replace(
      this.tally,
      filtered
        ? `${figure(this.shown.length)} of ${count(total, "finding")}. `
        : `${count(total, "finding")}. `,
      total > run.findings.length &&
        `Only the ${figure(run.findings.length)} most urgent are in this file. `,
      filtered && h("a", { href: address({ at: "findings" }) }, "Clear the filters"),
    );
    replace(
      this.list,
      this.shown.length
        ? paged(h("div"), byCause(this.shown), 30, 60, causeCard, "cause")
        : h("p.card.empty", "No finding matches."),
    );
  }
}
