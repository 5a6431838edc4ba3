// The first page, in the order in which it is read: the verdict, what fails, what did not run,
// the changes, the ops, the findings, the rest.

function overview(list) {
  return h(
    "main",
    verdict(),
    attention(),
    skippedSection(),
    releases(),
    changes(),
    gridSection(),
    list.element,
    marginSection(),
    about(),
    leftOut(),
  );
}

function verdict() {
  const { state, reason, problems } = run.verdict;
  const checks = sum(Object.values(run.totals));
  const always = run.baseline ? ["new", "still failing", "fixed"] : ["failing"];
  const order = unique([...always, "failing", "not re-run", "now known", "imprecise", "known"]);
  const stat = (status) => {
    const number = run.counts[status] ?? 0;
    const inside = [h("b", figure(number)), h("span", status)];
    if (!number) return always.includes(status) && h("div.stat", inside);
    return h(`a.stat.${toneOf(status)}`, { href: address({ status, at: "findings" }) }, inside);
  };
  return h(
    `section.verdict.${toneOf(state)}`,
    { id: "verdict" },
    h(
      "div.headline",
      h("span.emblem", icon(toneOf(state))),
      h(
        "div",
        h("h1", h("strong", `${capital(state)}:`), ` ${reason}.`),
        h(
          "p.muted",
          `${count(checks, "check")} in ${run.extent}.`,
          run.baseline &&
            ` Compared with the baseline of ${when(run.baseline.started)} (seed ${run.baseline.seed}).`,
        ),
      ),
    ),
    problems.map((text) => notice(toneOf(state), text)),
    run.stale.map((text) => notice("known", text)),
    h(
      "div.stats",
      order.map(stat),
      h("div.stat.total", h("b", figure(run.totals.pass ?? 0)), h("span", "checks passed")),
      SKIPPED &&
        h(
          "a.stat.idle",
          { href: address({ at: "skipped" }) },
          h("b", figure(SKIPPED)),
          h("span", "did not run"),
        ),
    ),
  );
}

/** Each cause that fails the run: who, why, and the command. */
function attention() {
  const titles = { new: "New", "still failing": "Still failing", failing: "What fails" };
  return Object.entries(titles).map(([status, title]) => {
    const groups = byCause(run.findings.filter((finding) => finding.status === status));
    const all = address({ status, at: "findings" });
    return (
      groups.length &&
      section(
        status.replace(" ", "-"),
        title,
        groups.some(([first]) => first.replay) &&
          `To see one again, copy its replay command. ${REPLAY_FROM}`,
        h(
          "div.card.briefs",
          groups.slice(0, 4).map(brief),
          groups.length > 4 &&
            h("a.more", { href: all }, `See all ${count(run.counts[status], "finding")}`),
        ),
      )
    );
  });
}

function brief(findings) {
  const [first] = findings;
  const listed = (of) => few(unique(findings.map(of)), 4);
  const alone = findings.every((finding) => finding.backend === first.backend);
  const checks = sum(findings.map((finding) => finding.checks));
  const hinted = findings.filter((finding) => finding.hint);
  const version = ([name, now]) => {
    const upgrade = upgradesOf(first.backend).find((each) => each[1] === name);
    return h("span.muted", `${name} `, upgrade ? h("b.changed", `${upgrade[2]} → ${now}`) : now);
  };
  return h(
    "div.brief",
    h(
      "div.who",
      h(
        "b",
        listed((f) => f.place),
      ),
      alone && Object.entries(versionsOf(first.backend)).map(version),
    ),
    h(
      "div.why",
      h(
        "a",
        { href: linkTo(first) },
        first.cause ? causeText(first) : `Cause unknown: ${first.detail ?? first.symptom}`,
      ),
      h(
        "span.muted",
        `${listed((f) => f.op)} · ${listed((f) => f.check)} · ${listed((f) => f.dtype)} · `,
        `${count(findings.length, "finding")}, ${count(checks, "check")}`,
        hinted.length &&
          h("em", ` · ${hinted.length < findings.length ? "in part, " : ""}${hinted[0].hint}`),
      ),
    ),
    first.replay &&
      fill(
        copyButton(first.replay, `the replay command of ${first.key}`, "Copy replay"),
        { title: first.replay },
        [],
      ),
  );
}

/** What fails under one label of a backend and passes under another. */
function releases() {
  if (!run.releases) return null;
  const byKey = new Map(run.findings.map((finding) => [finding.key, finding.parts[0]]));
  const row = ({ key, text }) => {
    const finding = byKey.get(key);
    return finding ? findingRow({ ...finding, detail: text, checks: null }) : h("p", key);
  };
  const card = ([heading, differences]) =>
    h(
      "div.card.cause",
      h("header", h("h3", heading)),
      paged(h("div.rows"), differences, 6, 100, row, "finding"),
    );
  return section(
    "releases",
    "Differences between releases",
    !run.releases.length && "None.",
    [...groupBy(run.releases, (each) => each.heading)].map(card),
  );
}

function changes() {
  if (!run.baseline) return null;
  const titles = { fixed: "Fixed", "not re-run": "Not re-run", "now known": "Now known" };
  const lists = Object.entries(titles).map(([status, title]) => {
    const findings = PARTS.filter((finding) => finding.status === status);
    return (
      findings.length &&
      section(
        status.replace(" ", "-"),
        title,
        null,
        paged(h("div.card.rows"), findings, 4, 100, findingRow, "finding"),
      )
    );
  });
  const { versions } = run.baseline;
  return [
    lists,
    section(
      "upgrades",
      "Versions that changed",
      !versions.length && "None since the baseline.",
      versions.length &&
        h(
          "div.card.stacked",
          table(
            ["Of", "Package", "Before", "Now"],
            versions.map(([owner, name, before, after]) => [
              owner,
              name,
              h("code", before),
              h("code", h("b", after)),
            ]),
          ),
        ),
    ),
  ];
}

function meter([reached, possible]) {
  const share = `${Math.floor((100 * reached) / possible)}%`;
  return h(
    "span.meter",
    { title: `${figure(reached)} of ${figure(possible)}` },
    h("span", h("i", { style: { width: share } })),
    share,
  );
}

function coverageCard() {
  const { coverage } = run;
  const row = (name, reach) => [
    name,
    meter(reach.values),
    reach.pairs[1] ? meter(reach.pairs) : "none to reach",
  ];
  return h(
    "div.card",
    h("h3", "Coverage"),
    !coverage
      ? h("p.muted", "The run did not live to state its coverage.")
      : !coverage.values[1]
        ? h("p.muted", "These cases are not from the matrix, so there is no share to state.")
        : table(
            ["Reached by", "Axis values", "Their pairs"],
            [
              row("the run", coverage),
              ...Object.entries(coverage.backends).map(([place, reach]) => row(place, reach)),
            ],
          ),
  );
}

function about() {
  const { machine } = run;
  const filters = Object.entries(run.filters).filter(([, values]) => values.length);
  const facts = [
    ...run.backends.map((each) => [each.label, packages(each.versions) || "no versions given"]),
    ["harness", packages(run.versions)],
    machine && [
      "machine",
      `${machine.system} ${machine.architecture}, ${count(machine.cpus ?? 1, "CPU")}`,
    ],
    run.seconds != null && [
      "took",
      `${figure(run.seconds)} s${run.budget ? `, on a budget of ${figure(run.budget)} s` : ""}`,
    ],
    run.strict && ["strict", "imprecise results fail the run"],
    ...filters.map(([name, values]) => [`only ${name}`, values.join(", ")]),
  ];
  return section(
    "about",
    "Coverage and versions",
    null,
    h(
      "div.pair",
      coverageCard(),
      h("div.card.facts", h("h3", "Versions and settings"), table(null, facts.filter(Boolean))),
    ),
  );
}

function leftOut() {
  return section(
    "left-out",
    "Left out of this file",
    "Checks that passed are counted, not listed. results.jsonl has every check, and failures/ every dump.",
    run.leftOut.length &&
      h(
        "ul",
        run.leftOut.map((text) => h("li", text)),
      ),
  );
}
