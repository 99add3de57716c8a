"use strict";
// The tables, and questions about them. Exposures and metrics become tables too, so that they are drawn at the far right.

const MOST_CARDS = 60;
const { tables, problems, readers, errors, projects, makings } = JSON.parse(document.getElementById("data").textContent);
const tableCount = tables.length;
const exposures = new Map();

for (const table of tables.slice()) {
  table.readers = (table.exposures ?? []).map(({ name, type, url, unique_id, columns }) => {
    const key = unique_id ?? name;
    if (!exposures.has(key)) {
      const folder = /^(metric|semantic_model|saved_query)\./.exec(key)?.[1] ?? "exposure";
      const own = { id: key, key: `${folder}/${name}`, kind: "exposure", parents: [], ...readers[key] };
      exposures.set(key, { ...own, name, label: name, type, url });
      tables.push(exposures.get(key));
    }
    const reader = exposures.get(key);
    if (!reader.parents.includes(table.id)) reader.parents.push(table.id);
    return { reader, columns };
  });
}
for (const table of tables) {
  for (const list of ["columns", "checks", "ephemeral_models", "influences", "owners", "parents", "readers", "tags"]) table[list] ??= [];
  table.children = [];
  table.key ??= `${table.namespace}/${table.name}`;
}
for (const table of tables) {
  table.parents = table.parents.map((id) => tables[id]);
  table.problem = Object.hasOwn(problems, table.id) ? problems[table.id] : null;
  for (const parent of table.parents) parent.children.push(table);
}

/** The worst verdict of its tests. A pass from before the table was last built says nothing of its rows now. */
function worstVerdict(table) {
  return ["error", "fail", "warn", "skipped", "outdated", "not_run", "pass"].find((verdict) => table.checks.some((check) => verdictOf(check) === verdict));
}

const verdictOf = (check) => (check.is_outdated ? "outdated" : check.status);
const isLate = (table) => table.problem?.state === "late";
const isFailing = (table) => ["failed", "failing", "missing"].includes(table.problem?.state);
const isBroken = (table) => isFailing(table) || isLate(table);
const isNotKnown = (table) => /^(model|seed|snapshot)\./.test(table.node) && !(table.built_at || table.problem || table.is_leftover || table.kind === "ephemeral");
const hasWarning = (table) => table.checks.some((check) => check.status === "warn");
const isHeldBack = (table) => Boolean(table.problem) && !isBroken(table);
const nodeLabel = (uniqueId) => uniqueId.split(".").slice(2).join(".");

/** Everything on one side of a table, "parents" or "children", nearest first. */
function* relatives(centre, side) {
  const seen = new Set([centre]);
  for (const table of seen) {
    for (const next of table[side]) {
      if (seen.has(next)) continue;
      seen.add(next);
      yield next;
    }
  }
}

const unbuiltAbove = (table) => [...relatives(table, "parents")].filter(isNotKnown);

/** Ancestors and descendants, nearest first. Taking turns keeps one crowded side from filling the page. */
function family(centre, limit = Infinity) {
  const found = new Set([centre]);
  const walks = [relatives(centre, "parents"), relatives(centre, "children")];
  while (walks.length && found.size < limit) {
    const walk = walks.shift();
    const { value, done } = walk.next();
    if (done) continue;
    found.add(value);
    walks.push(walk);
  }
  return found;
}

// Rows of a trace that are not columns.
const ROWS = "(its rows)";
const ANY = "(perhaps any column)";
const UNSEEN = "(goes on, not shown)";
const ENDINGS = { source: "(source)", constant: "(constant)", rows: "(from rows)", "no column": "(from no column)", "not known": "(not known)" };
const isColumn = (name) => ![ROWS, ANY, UNSEEN, ...Object.values(ENDINGS)].includes(name);
const isDirect = (kind) => ["IDENTITY", "TRANSFORMATION", "AGGREGATION", ""].includes(kind);

/** An origin that `--around` left out has no table. */
function originsOf(table, name) {
  const origins = table.columns.find((column) => column.name === name)?.origins ?? [];
  return origins.map(([id, column, kind]) => ({ from: [tables[id], column], to: [table, name], kind }));
}

function usesOf(table, name) {
  const link = (to, kind, isMasked) => ({ from: [table, name], to, kind, isMasked });
  const readers = table.readers
    .filter(({ columns }) => !columns || !isColumn(name) || columns.includes(name.toLowerCase()))
    .map(({ reader }) => link([reader, null], isColumn(name) ? "" : "ROWS"));
  const children = table.children.filter((child) => child.kind !== "exposure");
  if (!isColumn(name)) return [...children.map((child) => link([child, name], "ROWS")), ...readers];
  const fed = (reader, columns) =>
    columns.flatMap((column) =>
      (column.origins ?? [])
        .filter(([id, origin]) => tables[id] === table && origin === name)
        .map(([, , kind, isMasked]) => link([reader, column.name], kind, isMasked)),
    );
  const uses = children.flatMap((child) => [
    ...fed(child, [...child.columns, { name: ROWS, origins: child.influences }]),
    ...(child.has_column_lineage ? [] : [link([child, ANY], "UNKNOWN")]),
  ]);
  // A table may read itself, as through `{{ this }}`.
  return [...fed(table, table.columns.filter((column) => column.name !== name)), ...uses, ...readers];
}

/** How a column is computed, and why it has no origin if it has none. */
function makingOf(table, name) {
  if (Object.hasOwn(makings[table.id] ?? {}, name)) return makings[table.id][name];
  return table.columns.some((column) => column.name === name) ? {} : { ending: "not known", why: "its table no longer has this column" };
}

/** Why a column's trace goes no further up, or null if it does. */
function endOf(table, name) {
  if (originsOf(table, name).some(({ from }) => !from[0])) return UNSEEN;
  return ENDINGS[makingOf(table, name).ending] ?? null;
}

/** The column, and each one that it comes from however far away, nearest first. */
function stepsTo(table, name) {
  const steps = new Map([[`${table.id} ${name}`, [table, name]]]);
  for (const step of steps.values()) {
    for (const { from } of originsOf(...step)) if (from[0]) steps.set(`${from[0].id} ${from[1]}`, from);
  }
  return [...steps.values()];
}

/** Where a column comes from and what it feeds: the rows by table, and the links between them. */
function trace(table, name) {
  const columns = new Map([[table, new Set([name])]]);
  const links = [];
  const notes = [];
  for (const [step, end] of [[originsOf, "from"], [usesOf, "to"]]) {
    // Each direction has its own list, since in a cycle a column is both above and below.
    const pending = new Map([[`${table.id} ${name}`, [table, name]]]);
    const room = columns.size + MOST_CARDS / 2;
    for (const [here, row] of pending.values()) {
      if (end === "from" && endOf(here, row)) notes.push([here, endOf(here, row)]);
      if (end === "to" && here.has_other_children) notes.push([here, UNSEEN]);
      for (const link of step(here, row)) {
        const [next, column] = link[end];
        if (!next || (!columns.has(next) && columns.size >= room)) {
          notes.push([here, UNSEEN]);
          continue;
        }
        if (!columns.has(next)) columns.set(next, new Set());
        if (column) {
          columns.get(next).add(column);
          pending.set(`${next.id} ${column}`, link[end]);
        }
        links.push(link);
      }
    }
  }
  for (const [here, note] of notes) columns.get(here).add(note);
  return { columns, links, isCut: notes.some(([, note]) => note === UNSEEN) };
}
