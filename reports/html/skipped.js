// What did not run, or ran and showed nothing: by backend, then reason, then op.

const REASONS_OF_PLACE = groupBy(run.reasons, (reason) => reason.place);
const SKIPPED = (run.totals.unsupported ?? 0) + (run.totals.inconclusive ?? 0);

/** Past this many characters a note is folded. */
const LONG_NOTE = 240;

function skippedSection() {
  const missing = run.baseline?.missing ?? [];
  const started = run.backends.flatMap((each) =>
    each.devices.map((device) => `${each.label}/${device}`),
  );
  const idle = started.filter((place) => !run.grid.places.includes(place));
  const note = (text) =>
    notice(
      "idle",
      text.length > LONG_NOTE
        ? folded("details", h("summary", `${text.slice(0, LONG_NOTE / 2)}…`), () => text)
        : text,
    );
  const notices = [
    ...missing.map((place) =>
      notice("fail", `${place} did not run, though it ran in the baseline.`),
    ),
    ...idle.map((place) => note(`No check ran on ${place}.`)),
  ];
  const rows = run.grid.places.map(backendRow).filter(Boolean);
  const { notes } = run.verdict;
  return (
    notices.length + notes.length + rows.length &&
    section(
      "skipped",
      "What did not run",
      SKIPPED &&
        `${figure(SKIPPED)} of ${count(sum(Object.values(run.totals)), "check")}: the backend does not support the call, or the result could not be judged. None counts as a pass.`,
      notices,
      paged(h("div"), notes, 3, 100, note, "note"),
      rows.length && paged(h("div.card.backends"), rows, 16, 100, (row) => row, "backend"),
    )
  );
}

function backendRow(place) {
  const cells = CELLS_OF_PLACE.get(place) ?? [];
  const reasons = REASONS_OF_PLACE.get(place) ?? [];
  const reached = new Set(cells.map((cell) => cell.op));
  const absent = GENERAL_PLACES.includes(place)
    ? run.grid.ops.filter((op) => !reached.has(op))
    : [];
  if (!reasons.length && !absent.length) return null;
  const { skipped, all } = addUp(cells);
  const row = ({ words, ops }) =>
    reasonRow(
      count(sum(ops.map(([, checks]) => checks)), "check"),
      words,
      ops.map(([op, checks]) => `${run.grid.ops[op]} (${figure(checks)})`),
    );
  const lacking = "It was given no case: it lacks the op, or the run did not get that far";
  return folded(
    "details",
    h(
      "summary",
      h("b", breakable(place)),
      h(
        "span",
        `${figure(skipped)} of ${count(all, "check")}`,
        absent.length && `, and ${count(absent.length, "whole op")}`,
      ),
      h(
        "span.muted",
        `${reasons[0]?.words ?? lacking}.`,
        reasons[1] && ` And ${count(reasons.length - 1, "other reason")}.`,
      ),
    ),
    () => [
      absent.length && reasonRow(count(absent.length, "op"), lacking, absent),
      paged(h("div"), reasons, 30, 100, row, "reason"),
    ],
  );
}

function reasonRow(amount, words, ops) {
  return h(
    "div.reason",
    h("span.muted", amount),
    h(
      "div",
      `${words}.`,
      paged(h("div.names"), ops, 12, 1000, (op) => h("code", breakable(op)), "op"),
    ),
  );
}

/** For an op's row in the grid. */
function reasonsOf(place, op) {
  const own = (REASONS_OF_PLACE.get(place) ?? []).flatMap(({ words, ops }) =>
    ops.filter(([number]) => run.grid.ops[number] === op).map(([, checks]) => [checks, words]),
  );
  return (
    own.length &&
    h(
      "ul.reasons",
      own
        .sort(([a], [b]) => b - a)
        .map(([checks, words]) => h("li", `${figure(checks)} did not run. ${words}.`)),
    )
  );
}
