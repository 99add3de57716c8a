// Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const MARKS = { pass: "\u2713", warn: "!", fail: "\u2717", error: "\u2717", skipped: "\u2013" };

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
}

function choose(table, column) {
  go(table ? { table: table.key, ...(column && { column }) } : {});
}

function chooser(classes, table, column, ...children) {
  return Object.assign(make(`button${classes}`, ...children), { onclick: () => choose(table, column) });
}

/** The worst that is known of a table, in a word or two. */
function badge(table) {
  const state = health(table);
  const number = table.checks.filter((check) => check.status === state).length;
  if (isUnbuilt(table)) return make(`span.${table.status}`, table.status);
  if (!isBroken(table) && table.cause) return make("span.stale", table.status || table.kind === "exposure" ? "stale" : "not built");
  if (table.status === "running") return make("span.soft", "running");
  const words = state === "skipped" ? `${plural(number, "test")} skipped` : `${MARKS[state]} ${plural(number, "test")}`;
  return make(`span.${state ?? "soft"}`, state && words);
}
