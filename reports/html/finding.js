// A finding's page: whose fault, why, how to see it again, and then the evidence.

/** What an address asks for: one of a finding's dumps, and the part whose cause that dump has. */
function choose(whole, { dump, known }) {
  const page = block(`page-${whole.number}`);
  const tabs = page?.dumps ?? [];
  const partOf = (name) => whole.parts.find((part) => part.divergence === (name ?? undefined));
  const asked = partOf(known) ?? whole.parts[0];
  const index = tabs[Number(dump)]
    ? Number(dump)
    : tabs.findIndex((tab) => partOf(tab.known) === asked);
  return { whole, page, index, finding: index < 0 ? asked : partOf(tabs[index].known) };
}

function findingPage({ whole, page, index, finding }, neighbours, filters) {
  const tab = page?.dumps[index];
  const dump = tab && block(`dump-${finding.number}-${index}`);
  const replay = tab ? tab.replay : finding.replay;
  const step = (to, rel, text) => to && h("a.button", { href: linkTo(to, filters), rel }, text);
  const isSmall = (result) => (result.shape.at(-1) ?? 1) <= 5;
  const isPaired = dump?.picture && (dump.results.length ? dump.results.every(isSmall) : dump.log);
  return h(
    "main.finding",
    h(
      "nav.steps",
      { "aria-label": "Findings" },
      h("a.back", { href: address(filters) }, "← All findings"),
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
      changeTag(finding),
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
        page.dumps.map(({ label, known }, i) =>
          h(
            "a",
            {
              href: address({ finding: finding.key, dump: i, ...filters }),
              "aria-current": i === index && "true",
            },
            label,
            known && whole.parts.length > 1 && ` · ${known}`,
          ),
        ),
      ),
    dump && sourceSection(dump.sources),
    dump &&
      h(
        `div.evidence${isPaired ? ".paired" : ""}`,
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
    // The cases and their axes are those of the finding's own kind.
    page && finding.kind === whole.kind && axesSection(page.axes),
    filesSection(tab, dump),
    page && finding.kind === whole.kind && casesSection(whole, page.cases),
    relatedSection(finding, filters),
  );
}

function summary(finding, dump, replay) {
  const known = (finding.known ?? []).filter(({ name }) => name !== finding.divergence);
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
    ["Known as", finding.divergence && h("code", finding.divergence)],
    [
      "Also known",
      known.length &&
        known.map(({ name, checks }) => `${name} (${count(checks, "case")})`).join(", "),
    ],
    [
      "Replay",
      replay && [command(replay), h("p.muted.small", REPLAY_FROM), blanksNotice(dump, replay)],
    ],
  ];
  return h(
    "dl.card.summary",
    rows.map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );
}

/** A local function, or one in a script without a main guard, has no name to be imported by. */
function blanksNotice(dump, replay) {
  if (!dump?.blanks?.length) return null;
  const lines = dump.blanks.map((name, i) => [i && " and ", h("code", `${name} = ...`)]);
  const options = dump.blanks.map(
    (name) => `--${name === "backward" ? name : "function"} FILE.py:NAME`,
  );
  return notice(
    "halt",
    [
      "Your code could not be imported by name. In repro.py, fill in ",
      lines,
      " before you run it.",
    ],
    replay?.startsWith("diffharness") && [
      " To the replay command, add ",
      h("code", unique(options).join(" ")),
      ".",
    ],
  );
}

function sourceSection(sources) {
  const titles = ["The faulting thread", "The other thread"];
  const card = ({ who, file, line, first, lines }, i) =>
    h(
      "div.card.file",
      h(
        "header",
        h(
          "h3",
          titles[Math.min(i, 1)],
          h("span.muted", ` ${who.replace(/^(in|the other thread:) /, "")}`),
        ),
        h("code.muted", breakable(`${file}:${line}`)),
      ),
      h(
        "div.source",
        lines.map((text, offset) =>
          h(
            first + offset === line ? "mark" : "div",
            h("span", String(first + offset)),
            h("code", text),
          ),
        ),
      ),
    );
  return sources.length && section("source", "In the kernel", null, sources.map(card));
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
  const window = dump.worst && result?.windows[0];
  const bound = window?.bound.split(",")[window.worst];
  const row = (name, verdict, value, detail) => [
    name,
    verdict && badge(verdict),
    ...(window ? [h("code", spelled(value))] : []),
    h("span.muted", detail),
  ];
  return section(
    "others",
    "Other backends on this input",
    null,
    h(
      "div.card.stacked",
      table(
        [
          "Backend",
          "Verdict",
          ...(window ? [h("code", elementName(result, window, window.worst))] : []),
          "Note",
        ],
        [
          ...(window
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
      blanksNotice(dump),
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

function relatedSection(finding, filters) {
  const key = finding.cause && causeKey(finding);
  const related = PARTS.filter(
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
      paged(h("div.card.rows"), related, 6, 100, (each) => findingRow(each, filters), "finding"),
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
