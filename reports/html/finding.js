// A finding's page: whose fault, why, how to see it again, and then the evidence.

function findingPage(finding, chosen, neighbours, back) {
  const page = block(`page-${finding.number}`);
  const index = page?.dumps[chosen] ? chosen : 0;
  const tab = page?.dumps[index];
  const dump = tab && block(`dump-${finding.number}-${index}`);
  const replay = tab ? tab.replay : finding.replay;
  const step = (to, rel, text) => to && h("a.button", { href: linkTo(to), rel }, text);
  return h(
    "main.finding",
    h(
      "nav.steps",
      { "aria-label": "Findings" },
      h("a.back", { href: back }, "← All findings"),
      step(neighbours[0], "prev", "Previous"),
      step(neighbours[1], "next", "Next"),
      copyButton(location.href, "the link to this finding", "Copy link"),
    ),
    h(
      "h1",
      { tabindex: -1 },
      `${finding.op} ${finding.check} in ${finding.dtype}`,
      h("span.muted", ` on ${finding.place}`),
    ),
    h(
      "p.tags",
      badge(finding.status),
      newTag(finding),
      finding.verdict &&
        h(
          "span",
          finding.verdict !== finding.status && finding.verdict,
          ` in ${count(finding.checks, "case")}`,
        ),
      h("code.muted", finding.key),
    ),
    summary(finding, dump, replay),
    !page &&
      notice(
        "halt",
        "This finding’s cases and dumps were left out to keep the report small. results.jsonl and failures/ have them.",
      ),
    page &&
      !tab &&
      finding.kind !== "absent" &&
      notice("halt", "No dump was stored for this finding."),
    tab &&
      !dump &&
      notice("halt", `This dump was left out to keep the report small. It is in ${tab.folder}.`),
    dump?.problems.map((text) => notice("halt", `This dump cannot be shown in full. ${text}`)),
    page?.dumps.length > 1 &&
      h(
        "nav.tabs",
        { "aria-label": "Dumps" },
        h("span.muted", "Dump from"),
        page.dumps.map(({ label }, i) =>
          h(
            "a",
            {
              href: address({ finding: finding.key, dump: i }),
              "aria-current": i === index && "true",
            },
            label,
          ),
        ),
      ),
    dump &&
      h(
        `div.evidence${dump.picture && (dump.results.length || dump.log) ? ".paired" : ""}`,
        inputSection(dump),
        h("div", resultSection(finding, dump), othersSection(finding, dump)),
      ),
    dump?.found.length &&
      section(
        "found",
        "Before shrinking",
        ["The whole case, ", h("code", dump.case)],
        dump.found.map(resultCard),
      ),
    page && [axesSection(page.axes), filesSection(tab, dump), casesSection(finding, page.cases)],
    relatedSection(finding),
  );
}

function summary(finding, dump, replay) {
  const known = Object.entries(finding.known ?? {});
  const versions = packages(versionsOf(finding.backend));
  const rows = [
    [
      finding.kind === "absent" ? "State" : "Cause",
      h("b", finding.cause || finding.kind === "absent" ? `${causeText(finding)}.` : "Unknown."),
    ],
    ["Remedy", finding.cause?.remedy && `${capital(finding.cause.remedy)}.`],
    [
      "Symptom",
      (dump?.detail || finding.detail) && h("code.symptom", dump?.detail || finding.detail),
    ],
    ["Fails", dump?.clues.length && `${capital(dump.clues.join("; "))}.`],
    [
      "Backend",
      [
        finding.place,
        versions && ` with ${versions}`,
        ". ",
        dump && peerSentence(dump.others),
        upgradesOf(finding.backend).map(([, name, before, after]) =>
          h("b", ` Since the baseline, ${name} went from ${before} to ${after}.`),
        ),
      ],
    ],
    [
      "Fresh worker",
      dump?.fresh_worker &&
        dump.fresh_worker !== "fails the same way" &&
        `${capital(dump.fresh_worker)}.`,
    ],
    [
      finding.kind === "known" ? "Known as" : "Also known",
      known.length && known.map(([name, n]) => `${name} (${count(n, "case")})`).join(", "),
    ],
    ["Replay", replay && command(replay)],
  ];
  return h(
    "dl.card.summary",
    rows.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );
}

function peerSentence(others) {
  const places = (...tones) =>
    others.filter((other) => tones.includes(toneOf(other.verdict))).map((other) => other.place);
  const [right, wrong] = [places("pass"), places("fail", "warn")];
  return [
    right.length && `The same input passes on ${right.join(", ")}. `,
    wrong.length && `It also has a finding on ${wrong.join(", ")}.`,
  ];
}

function inputSection(dump) {
  if (!dump.inputs.length && !dump.call.length) return null;
  return section(
    "input",
    dump.shrunk ? "The shrunk input" : "The input",
    null,
    h(
      "div.card.inputs",
      dump.inputs.length &&
        h(
          "div.figures",
          dump.inputs.map((input) => inputFigure(input, dump.picture)),
        ),
      dump.call.length && h("pre.call", dump.call.join("\n")),
      dump.out_of_time &&
        h("p.muted.small", "Shrinking ran out of time, so a smaller input may fail too."),
      dump.case &&
        !dump.found.length &&
        h("p.muted.small", dump.shrunk ? "Shrunk from " : "As found in ", h("code", dump.case)),
    ),
  );
}

function resultSection(finding, dump) {
  return [
    dump.results.length &&
      section(
        "results",
        finding.check === "backward" ? "Gradients" : "Outputs",
        null,
        dump.results.map(resultCard),
      ),
    dump.log &&
      section(
        "log",
        finding.verdict === "crash" ? "The worker’s last output" : "Traceback",
        null,
        h("pre.card", { tabindex: 0 }, dump.log),
      ),
  ];
}

function othersSection(finding, dump) {
  if (!dump.others.length) return null;
  const [result] = dump.results;
  const plane = dump.worst && result?.planes[0];
  const bound = plane?.bound.split(",")[plane.worst[0] * plane.columns + plane.worst[1]];
  const row = (name, verdict, value, detail) => [
    name,
    verdict && badge(verdict),
    ...(plane ? [h("code", spelled(value))] : []),
    h("span.muted", detail),
  ];
  return section(
    "others",
    "Other backends on this input",
    null,
    h(
      "div.card",
      table(
        [
          "Backend",
          "Verdict",
          ...(plane ? [h("code", indexOf(result, plane, ...plane.worst))] : []),
          "Note",
        ],
        [
          ...(plane
            ? [row("expected", null, dump.figures.expected, `within ${spelled(bound)}`)]
            : []),
          row(h("b", finding.place), finding.verdict, dump.figures.got, "this finding"),
          ...dump.others.map((other) => row(other.place, other.verdict, other.value, other.detail)),
        ],
      ),
    ),
  );
}

function axesSection(axes) {
  const chip = ([value, failed, passed]) =>
    h(
      `span.chip.${failed ? "fail" : "pass"}`,
      {
        title: `${figure(failed)} with this finding, ${figure(passed)} passed`,
        style: { "--share": `${(100 * failed) / (failed + passed)}%` },
      },
      icon(failed ? "fail" : "pass"),
      h("b", value),
      ` ${figure(failed)}/${figure(failed + passed)}`,
    );
  const row = ({ name, values, more }) =>
    h(
      "div.axis-row",
      h("code", name),
      h("div.chips", values.map(chip), more && h("span.muted", `and ${figure(more)} more`)),
    );
  return (
    axes.length &&
    section(
      "axes",
      "Which axis values fail",
      "Cases with this finding, out of those and the ones that pass the same check. The most telling axis is first.",
      paged(h("div.card.axes"), axes, 5, 32, row, "row"),
    )
  );
}

function filesSection(tab, dump) {
  const file = (name, text) =>
    text &&
    h(
      "div.card.file",
      h("header", h("h3", h("code", name)), copyButton(text, name)),
      h("pre", { tabindex: 0 }, text),
    );
  return (
    (dump?.repro || dump?.text) &&
    section(
      "files",
      "Script and dump",
      ["In ", h("code", tab.folder), ", beside the whole arrays."],
      file("repro.py", dump.repro),
      file("dump.txt", dump.text),
    )
  );
}

function casesSection(finding, cases) {
  const row = ([id, detail]) => h("div.case", h("code", id), h("span.muted", detail));
  return (
    cases.length &&
    section(
      "cases",
      "Cases",
      cases.length < finding.checks &&
        `The first ${cases.length} of ${figure(finding.checks)}. results.jsonl has them all.`,
      paged(h("div.card.rows"), cases, 5, 20, row, "case"),
    )
  );
}

function relatedSection(finding) {
  const key = finding.cause && causeKey(finding);
  const related = run.findings.filter(
    (other) =>
      other !== finding &&
      ((key && causeKey(other) === key) ||
        ["op", "place", "dtype"].every((name) => other[name] === finding[name])),
  );
  return (
    related.length &&
    section(
      "related",
      "Related findings",
      "With the same cause, or of the same op, backend and dtype.",
      paged(h("div.card.rows"), related, 6, 100, findingRow, "finding"),
    )
  );
}

function unknownPage(key, back) {
  return h(
    "main.finding",
    h("nav.steps", h("a.back", { href: back }, "← All findings")),
    h("h1", { tabindex: -1 }, "No such finding in this report"),
    h("p.lead", h("code", key), " may be from another run, or among those left out of this file."),
  );
}
