// The panel beside the graph: one table, or a list of those in trouble.

const LISTS = {
  failing: ["failing", "fail", isBroken],
  warnings: ["with a warning", "warn", hasWarning],
  stale: ["skipped or stale", "stale", isHeldBack],
};

const section = (title, items) => (items.length ? [make("h3", title), ...items] : []);
const tagsOf = ({ tags }) => tags?.length && make("p.tags", tags.map((tag) => make("span.tag", tag)));
const tableEntry = (table) => chooser(".entry.spread", table, null, make("span", table.label), badge(table));

function heading(text) {
  const close = Object.assign(chooser(".close", null, null, "\u2715"), { ariaLabel: "Close" });
  return make("div.spread", Object.assign(make("h2", text), { tabIndex: -1 }), close);
}

function columnEntry(table, column, isChosen) {
  const title = make("span.spread", make("code", column.name), make("code.soft.clip", column.type));
  const about = [column.description && make("p.soft", column.description), tagsOf(column)];
  const entry = chooser(`.entry.column${isChosen ? ".chosen" : ""}`, table, isChosen ? null : column.name, title, about);
  entry.dataset.column = column.name;
  if (!isChosen) return [entry];
  const origins = originsOf(table, column.name).map(({ from: [origin, name], kind }) =>
    origin
      ? chooser(".entry.origin", origin, name, `\u2190 ${origin.label}.${name}`, kind && make("span.soft", ` (${kind.toLowerCase()})`))
      : make("p.origin.soft", `\u2190 ${name}, of a table that is not on this page`),
  );
  const isUnknown = table.parents.length && !table.has_column_lineage;
  return [entry, ...origins, isUnknown && make("p.origin.soft", "Its origin is not known: the table has no column lineage.")];
}

function checkEntry({ name, status, column, test, reason }) {
  const title = make("p.spread", make("span", make(`b.${status}`, MARKS[status]), ` ${name}`), make("code.soft.clip", column));
  if (status === "pass") return title;
  const why = { skipped: "Skipped in the last run.", error: "Its query failed." }[status];
  return make("div.check", title, test && make("p.soft", make("code", test)), why && make("p.soft", why), reason && make(`pre.${status}`, reason));
}

function trouble(table) {
  const what = { skipped: "dbt skipped it in the last run.", stopped: "Its last run was stopped." }[table.status];
  const cause = table.cause && chooser(".entry.stale", table.cause, null, `Upstream, ${table.cause.label} ${table.cause.status === "failed" ? "" : "was "}${table.cause.status}.`);
  return [
    what && make(`p.${table.status}`, what),
    cause,
    section("Error", table.error ? [make("pre.failed", table.error)] : []),
    section("Tests that did not pass", table.checks.filter(({ status }) => status !== "pass").map(checkEntry)),
  ].flat();
}

function neighbours(title, found, hasOthers) {
  const others = hasOthers ? [make("p.soft", "Others are not on this page, which was made with --around.")] : [];
  return section(`${title} (${found.length})`, [...found.map(tableEntry), ...others]);
}

function tableParts(table, column) {
  const builtAt = table.built_at && new Date(table.built_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const facts = [table.type ?? table.kind, table.rows != null && `${plural(table.rows, "row")} written`];
  const columns = table.columns.flatMap((each) => columnEntry(table, each, each.name === column));
  return [
    heading(table.label),
    table.namespace && make("p.soft", make("code", table.name), "\n", make("code", table.namespace)),
    make("p.soft", facts.filter(Boolean).join(" \u00b7 "), builtAt && `\nLast built ${builtAt}`),
    tagsOf(table),
    table.description && make("p", table.description),
    /^https?:\/\//.test(table.url) && make("p", Object.assign(make("a", table.url), { href: table.url, rel: "noreferrer" })),
    trouble(table),
    section(table.has_schema ? "Columns" : "Columns that are known", columns),
    section("Tests that passed", table.checks.filter(({ status }) => status === "pass").map(checkEntry)),
    neighbours("Parents", table.parents, table.has_other_parents),
    neighbours("Children", table.children, table.has_other_children),
    section(table.status === "failed" ? "Code that failed" : "Code", table.sql ? [make("pre", table.sql.trim())] : []),
  ];
}

function drawPanel({ table, column, list }) {
  const found = list && tables.filter(list[2]);
  const parts = table ? tableParts(table, column) : list ? [heading(`${found.length} ${list[0]}`), found.map(tableEntry)] : [];
  const panel = byId("details");
  if (panel.dataset.table !== table?.key) panel.scrollTop = 0;
  panel.dataset.table = table?.key;
  panel.hidden = !parts.length;
  panel.replaceChildren(...parts.flat().filter(Boolean));
  panel.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

function drawTotals() {
  const sum = (measure) => tables.reduce((total, table) => total + measure(table), 0);
  const tests = new Set(tables.flatMap((t) => t.checks.map((c) => (c.is_shared ? c.name : c)))).size;
  const totals = [plural(tableCount, "table"), plural(sum((t) => t.columns.length), "column"), plural(tests, "test")];
  const links = Object.entries(LISTS).map(([name, [words, colour, test]]) => {
    const number = sum(test);
    return number && Object.assign(make(`button.count.${colour}`, `${number} ${words}`), { onclick: () => go({ list: name }) });
  });
  byId("totals").append(make("span", totals.join(" \u00b7 ")), ...links.filter(Boolean));
}
