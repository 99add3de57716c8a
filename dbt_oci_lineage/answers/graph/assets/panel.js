// The panel beside the graph: one table, a list of those with a problem, or the columns that hold a tag.

const LISTS = [
  { name: "failing", words: "failing", colour: "fail", includes: isFailing },
  { name: "late", words: "late", colour: "fail", includes: isLate },
  { name: "warnings", words: "with a warning", colour: "warn", includes: hasWarning },
  { name: "stale", words: "skipped or stale", colour: "stale", includes: isHeldBack },
  { name: "unknown", words: "with no recorded build", colour: "soft", includes: isNotKnown },
  { name: "leftovers", words: "left behind", colour: "soft", includes: (table) => table.is_leftover },
];

const MOST_HOLDERS = 2000;
const MOST_STEPS = 50;

const section = (title, items) => (items.length ? [make("h3", title), make("div.group", items.flat())] : []);
const ownersText = ({ owners }) => (owners.length ? `${owners.length > 1 ? "Owners" : "Owner"}: ${owners.join(", ")}` : "No owner is set");
const tableEntry = (table) => chooser(".entry.spread", table, null, make("span", table.label), badge(table));

function tagsOf({ tags = [] }) {
  const shown = tags.filter((tag) => !/^owners?: /.test(tag));
  return shown.length && make("p.tags", shown.map((tag) => make("span.tag.clip", tag)));
}

function heading(text) {
  const close = Object.assign(chooser(".close", null, null, "\u2715"), { ariaLabel: "Close" });
  return make("div.spread.title", Object.assign(make("h2", text), { tabIndex: -1 }), close);
}

const part = (text, items) => (items.length ? [make("p.part.soft", text), ...items] : []);

/** Where a column's values first come from, and how it is computed. */
function computation(table, name) {
  const steps = stepsTo(table, name);
  const computed = steps.flatMap(([each, column]) =>
    (makingOf(each, column).expressions ?? []).map(([defined, text, file]) =>
      make("div.step", make("p.soft", `${each.label}.${column}`, file && `, in ${file}`), make("pre", `${defined ?? column} = ${text}`)),
    ),
  );
  const more = computed.length > MOST_STEPS && make("p.origin.soft", "There are more. `dbt-oci impact +TABLE.COLUMN` lists them all.");
  const ends = steps.filter((step) => endOf(...step)).map(endEntry);
  const cycle = make("p.end.soft", "Not known: these columns are made only from one another.");
  return [...part("Final sources", ends.length ? ends : [cycle]), ...part("How it is computed", computed.slice(0, MOST_STEPS)), more];
}

function endEntry([table, column]) {
  const { ending, why } = makingOf(table, column);
  const words = { rows: `from ${why}`, "not known": `not known: ${why}`, "no column": "from no column" }[ending] ?? ending ?? "cut short";
  return chooser(".entry.end", table, column, `${table.label}.${column}`, make("span.soft", ` (${words})`));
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
  const uses = usesOf(table, column.name).map(({ to: [reader, name] }) => {
    const isNamed = name && isColumn(name);
    const text = isNamed ? `${reader.label}.${name}` : `${reader.label} ${name ?? `(${reader.type ?? "exposure"})`}`;
    return chooser(".entry.use", reader, isNamed ? name : null, `\u2192 ${text}`);
  });
  const unused = table.has_other_children ? "Tables that are not on this page may use it." : !uses.length && "Nothing uses it.";
  const used = [...uses, unused && make("p.use.soft", unused)].filter(Boolean);
  return [entry, ...computation(table, column.name), ...part("Made from", origins), ...part("Uses", used)];
}

function checkEntry(check) {
  const { name, status, column, test, reason, at } = check;
  const mark = make(`b.${verdictOf(check)}`, MARKS[verdictOf(check)]);
  const title = make("p.spread", make("span", mark, ` ${name}`), make("code.soft.clip", column));
  const when = at && make("p.when.soft", timeText(at), check.is_outdated && ", before the table was last built");
  if (status === "pass") return make("div", title, when);
  const why = { skipped: "Skipped in the last run.", not_run: "It has never run.", error: "Its query failed." }[status];
  return make("div.check", title, when, test && make("p.soft", make("code", test)), why && make("p.soft", why), reason && make(`pre.${status}`, reason));
}

function problem(table) {
  const { state, message, also = [] } = table.problem ?? {};
  // A failure's message is its error, and a test's is with the test.
  const reasons = [table.problem, ...also].filter((each) => ["stopped", "skipped", "stale", "missing"].includes(each?.state));
  const reason = (each) => {
    const [why, cause] = [each.state === "stale" ? `Stale: ${each.message}` : each.message, tables[each.root]];
    return cause && cause !== table ? chooser(".entry.stale", cause, null, why) : make("p.stale", why);
  };
  const unbuilt = table.kind === "exposure" ? unbuiltAbove(table) : [];
  return [
    reasons.map(reason),
    section("Tables above it with no recorded build", unbuilt.map(tableEntry)),
    section("Error", state === "failed" ? [table.ran_at && make("p.when.soft", timeText(table.ran_at)), make("pre.failed", message)] : []),
    section("Tests that did not pass", table.checks.filter(({ status }) => status !== "pass").map(checkEntry)),
  ].flat();
}

function buildFacts(table) {
  if (table.is_leftover) return ["No model builds it any more, and the warehouse has not said that it is gone"];
  if (["exposure", "ephemeral"].includes(table.kind)) return [];
  const when = table.built_at && timeText(table.built_at);
  const rows = table.rows == null ? "Rows written: not known" : `${plural(table.rows, "row")} written`;
  return [when ? `Last built ${when}` : "Last built: not known", table.kind !== "view" && rows];
}

function neighbours(title, found, hasOthers) {
  const others = hasOthers ? [make("p.soft", "Others are not on this page, which was made with --around.")] : [];
  return section(`${title} (${found.length})`, [...found.map(tableEntry), ...others]);
}

function fileOf({ file, url }) {
  if (!/^https?:\/\//.test(url)) return file && make("p.file", make("code", file));
  return make("p.file", Object.assign(make("a", file ?? url), { href: url, rel: "noreferrer" }));
}

function tableParts(table, column) {
  const includes = table.ephemeral_models.map((id) => `Includes the ephemeral model ${nodeLabel(id)}`);
  const facts = [table.type ?? table.kind, ...buildFacts(table), ...includes];
  const columns = table.columns.flatMap((each) => columnEntry(table, each, each.name === column));
  return [
    heading(table.label),
    table.namespace && make("p.soft", make("code", table.name), "\n", make("code", table.namespace)),
    table.title && make("p", table.title),
    make(table.owners.length ? "p.owners" : "p.owners.soft", ownersText(table)),
    make("p.soft", facts.filter(Boolean).join(" \u00b7 ")),
    tagsOf(table),
    table.description && make("p", table.description),
    fileOf(table),
    problem(table),
    section(table.has_schema ? "Columns" : "Columns that are known", columns),
    section("Tests that passed", table.checks.filter(({ status }) => status === "pass").map(checkEntry)),
    neighbours("Parents", table.parents, table.has_other_parents),
    neighbours("Children", table.children, table.has_other_children),
    section(table.status === "failed" ? "Code that failed" : "Code", table.sql ? [make("pre", table.sql.trim())] : []),
  ];
}

function holderEntry({ table, column, note }) {
  const name = make("code", column ? `${table.label}.${column}` : table.label);
  const how = note === "perhaps" ? "perhaps: it has no column lineage, or reads such a table" : note;
  return chooser(".entry.holder", table, column, name, make("p.soft", `${ownersText(table)} \u00b7 ${how}`));
}

function tagParts(tag, holders) {
  const shown = holders.slice(0, MOST_HOLDERS);
  const tagged = shown.filter(({ note }) => note === "tagged");
  const reached = shown.filter(({ table, note }) => note !== "tagged" && table.kind !== "exposure");
  const showing = holders.filter(({ table, note }) => table.kind === "exposure" && note !== "tagged");
  return [
    heading(`tag:${tag}`),
    !holders.length && make("p.soft", "No table, column or exposure has this tag."),
    section(`Tagged (${tagged.length})`, tagged.map(holderEntry)),
    section(`Their values reach, unmasked (${reached.length})`, reached.map(holderEntry)),
    section(`Shown by (${showing.length})`, showing.map(holderEntry)),
    holders.length > MOST_HOLDERS && make("p.soft", "There are more. `dbt-oci graph --format csv` lists them all."),
  ];
}

function panelParts({ table, column, list, tag, holders }) {
  if (table) return tableParts(table, column);
  if (tag) return tagParts(tag, holders);
  if (!list) return [];
  const found = tables.filter(list.includes);
  return [heading(`${found.length} ${list.words}`), make("div.group", found.map(tableEntry))];
}

function drawPanel(chosen) {
  const { table } = chosen;
  const parts = panelParts(chosen);
  const panel = byId("details");
  if (panel.dataset.table !== table?.key) panel.scrollTop = 0;
  panel.dataset.table = table?.key;
  panel.hidden = !parts.length;
  document.body.classList.toggle("listing", !table && !panel.hidden);
  panel.replaceChildren(...parts.flat().filter(Boolean));
  panel.querySelector(".chosen")?.scrollIntoView({ block: "start" });
}

function drawErrors() {
  for (const { project, node, message, command, at } of errors) {
    const summary = make("summary", `The latest ${command ?? "run"} of ${project} failed${node ? ` in ${node}` : ""} on ${timeText(at)}, so tables may be out of date.`);
    byId("errors").append(Object.assign(make("details.failed", summary, make("pre.failed", message)), { open: errors.length === 1 }));
  }
}

function drawProjects() {
  const targets = [...new Set(projects.map(({ target }) => target).filter(Boolean))];
  const latest = Math.max(...[...projects, ...errors].map(({ at }) => Date.parse(at)));
  const parts = [projects.map(({ name }) => name).join(", "), targets.length && `target ${targets.join(", ")}`, projects.length && `latest run ${timeText(latest)}`];
  byId("about").textContent = parts.filter(Boolean).join(" \u00b7 ");
}

function drawTotals() {
  const columns = tables.reduce((total, table) => total + table.columns.length, 0);
  // A test of several tables is listed under each, and counts once.
  const tests = new Set(tables.flatMap(({ checks }) => checks.map((check) => (check.is_shared ? check.name : check))));
  const totals = [plural(tableCount, "table"), plural(columns, "column"), plural(tests.size, "test")];
  byId("totals").append(make("span", totals.join(" \u00b7 ")));
  for (const { name, words, colour, includes } of LISTS) {
    const number = tables.filter(includes).length;
    if (!number) continue;
    const link = make(`button.count.${colour}`, `${number} ${words}`);
    link.onclick = () => go({ list: name });
    byId("totals").append(link);
  }
}
