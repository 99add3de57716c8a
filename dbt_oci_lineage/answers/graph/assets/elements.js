// Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const MARKS = { pass: "\u2713", warn: "!", fail: "\u2717", error: "\u2717", skipped: "\u2013", outdated: "\u2013", not_run: "\u2013" };
const TIME_FORMAT = { year: "numeric", month: "short", day: "numeric", hour: "numeric", minute: "2-digit", timeZoneName: "short" };
const timeText = (time) => new Date(time).toLocaleString([], TIME_FORMAT);

function make(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** The page is drawn from its address, so that it can be shared. */
function go(address) {
  location.hash = new URLSearchParams(address);
  // The browser reports the change later, when a quick key or click may already have gone to the old drawing.
  followAddress();
}

function choose(table, column) {
  const address = {};
  if (table) address.table = table.key;
  if (column) address.column = column;
  go(address);
}

function chooser(classes, table, column, ...children) {
  return Object.assign(make(`button${classes}`, ...children), { onclick: () => choose(table, column) });
}

/** The worst that is known of a table, in a word or two. */
function badge(table) {
  const state = table.problem?.state;
  if (state === "stale" && !table.status && table.kind !== "exposure") return make("span.stale", "not built");
  if (state && state !== "failing") return make(`span.${state}`, state);
  if (!state && table.status === "running") return make("span.soft", "running");
  const verdict = worstVerdict(table);
  if (isNotKnown(table) && !["warn", "skipped"].includes(verdict)) return make("span.soft", "no recorded build");
  if (table.kind === "exposure" && unbuiltAbove(table).length) return make("span.soft", "no recorded build");
  if (!verdict) return make("span.soft");
  const passed = table.checks.filter(({ status }) => status === "pass").length;
  if (verdict === "not_run") return make("span.soft", `${passed} of ${plural(table.checks.length, "test")} run`);
  const tests = plural(table.checks.filter((check) => verdictOf(check) === verdict).length, "test");
  const words = ["skipped", "outdated"].includes(verdict) ? `${tests} ${verdict}` : `${MARKS[verdict]} ${tests}`;
  return make(`span.${verdict}`, words);
}
