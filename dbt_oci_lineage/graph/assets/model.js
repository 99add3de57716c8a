"use strict";
// The tables, and questions about them. Exposures and metrics become tables too, so that they are drawn at the far right.

const MOST_CARDS = 60;
const tables = JSON.parse(document.getElementById("data").textContent);
const tableCount = tables.length;
const exposures = new Map();

for (const table of tables.slice()) {
  table.readers = (table.exposures ?? []).map(({ name, type, url, unique_id, columns }) => {
    const key = unique_id ?? name;
    if (!exposures.has(key)) {
      const folder = /^(metric|semantic_model|saved_query)\./.exec(key)?.[1] ?? "exposure";
      exposures.set(key, { key: `${folder}/${name}`, name, label: name, kind: "exposure", type, url, parents: [] });
      tables.push(exposures.get(key));
    }
    const reader = exposures.get(key);
    if (!reader.parents.includes(table.id)) reader.parents.push(table.id);
    return { reader, columns };
  });
}
for (const table of tables) {
  for (const list of ["columns", "checks", "influences", "parents", "readers", "tags"]) table[list] ??= [];
  table.children = [];
  table.key ??= `${table.namespace}/${table.name}`;
}
for (const table of tables) {
  table.parents = table.parents.map((id) => tables[id]);
  table.cause = tables[table.stale_after];
  for (const parent of table.parents) parent.children.push(table);
}

const isUnbuilt = (table) => ["failed", "stopped", "skipped"].includes(table.status);

for (const reader of exposures.values()) {
  reader.cause = reader.parents.find((parent) => parent.cause)?.cause ?? reader.parents.find(isUnbuilt);
}

/** The worst verdict of its tests. */
function health(table) {
  const statuses = table.checks.map((check) => check.status);
  return ["error", "fail", "warn", "skipped", "pass"].find((status) => statuses.includes(status));
}

const isBroken = (table) => table.status === "failed" || ["error", "fail"].includes(health(table));
const hasWarning = (table) => table.checks.some((check) => check.status === "warn");
const isHeldBack = (table) => !isBroken(table) && (isUnbuilt(table) || Boolean(table.cause));

/** Ancestors and descendants, nearest first. Taking turns keeps one crowded side from filling the page. */
function family(centre, limit = Infinity) {
  const found = new Set([centre]);
  const walks = ["parents", "children"].map(function* (side) {
    const seen = new Set([centre]);
    for (const table of seen) {
      for (const next of table[side]) if (!seen.has(next)) yield (seen.add(next), next);
    }
  });
  while (walks.length && found.size < limit) {
    const walk = walks.shift();
    const { value, done } = walk.next();
    if (!done) found.add(value), walks.push(walk);
  }
  return found;
}

// Rows of a trace that are no columns.
const ROWS = "(its rows)";
const ANY = "(perhaps any column)";
const UNSEEN = "(goes on, not shown)";
const UNTRACED = "(no column lineage)";
const isColumn = (name) => ![ROWS, ANY, UNSEEN, UNTRACED].includes(name);
const isDirect = (kind) => ["IDENTITY", "TRANSFORMATION", "AGGREGATION", ""].includes(kind);

/** An origin that `--around` left out has no table. */
function originsOf(table, name) {
  const origins = table.columns.find((column) => column.name === name)?.origins ?? [];
  return origins.map(([id, column, kind]) => ({ from: [tables[id], column], to: [table, name], kind }));
}

function usesOf(table, name) {
  const link = (to, kind) => ({ from: [table, name], to, kind });
  const readers = table.readers
    .filter(({ columns }) => !columns || !isColumn(name) || columns.includes(name.toLowerCase()))
    .map(({ reader }) => link([reader, null], isColumn(name) ? "" : "ROWS"));
  const children = table.children.filter((child) => child.kind !== "exposure");
  if (!isColumn(name)) return [...children.map((child) => link([child, name], "ROWS")), ...readers];
  const uses = children.flatMap((child) => [
    ...[...child.columns, { name: ROWS, origins: child.influences }].flatMap((column) =>
      (column.origins ?? [])
        .filter(([id, origin]) => tables[id] === table && origin === name)
        .map(([, , kind]) => link([child, column.name], kind)),
    ),
    ...(child.has_column_lineage ? [] : [link([child, ANY], "UNKNOWN")]),
  ]);
  return [...uses, ...readers];
}

/** Where a column comes from and what it feeds: the rows by table, and the links between them. */
function trace(table, name) {
  const columns = new Map([[table, new Set([name])]]);
  const links = [];
  const notes = [];
  for (const [step, end] of [[originsOf, "from"], [usesOf, "to"]]) {
    const pending = [[table, name]];
    const room = columns.size + MOST_CARDS / 2;
    for (const [here, row] of pending) {
      if (end === "from" && here.parents.length + Boolean(here.has_other_parents) && !here.has_column_lineage) notes.push([here, UNTRACED]);
      if (end === "to" && here.has_other_children) notes.push([here, UNSEEN]);
      for (const link of step(here, row)) {
        const [next, column] = link[end];
        if (!next || (!columns.has(next) && columns.size >= room)) {
          notes.push([here, UNSEEN]);
          continue;
        }
        if (!columns.has(next)) columns.set(next, new Set());
        if (column && !columns.get(next).has(column)) columns.get(next).add(column), pending.push(link[end]);
        links.push(link);
      }
    }
  }
  for (const [here, note] of notes) columns.get(here).add(note);
  return { columns, links, isCut: notes.some(([, note]) => note === UNSEEN) };
}

// Names in lower case, made once: search reads every column at each key.
const searchable = [...tables].sort((a, b) => a.label.length - b.label.length).map((table) => ({
  table,
  names: [table.label.toLowerCase(), table.name.toLowerCase()],
  columnNames: table.columns.map(({ name }) => name.toLowerCase()),
}));

/**
 * The number of matches, and the best `limit` of them: exact names, then beginnings, then parts, then tags.
 * Each is a table, and perhaps a column and a tag.
 */
function search(text, limit) {
  const wanted = text.trim().toLowerCase().replaceAll('"', "");
  const tag = wanted.replace(/^tag:\s*/, "");
  const ending = `.${wanted}`;
  const [EXACT, BEGINNING, PART, TAG] = [0, 1, 2, 3];
  const ranks = Array.from({ length: 8 }, () => []);
  let total = 0;
  const rankOf = (name, isShortName) => {
    const at = tag === wanted ? name.indexOf(wanted) : -1;
    if (at < 0) return TAG;
    if (name === wanted || name.endsWith(ending)) return EXACT;
    return at === 0 && isShortName ? BEGINNING : PART;
  };
  const hasTag = (each) => each.toLowerCase().includes(tag);
  const consider = (rank, table, column) => {
    const tagged = rank === TAG && (column ?? table).tags?.find(hasTag);
    if (rank === TAG && !tagged) return;
    const found = ranks[2 * rank + (column ? 1 : 0)];
    if (found.length < limit) found.push([table, column?.name, tagged]);
    total += 1;
  };
  for (const { table, names, columnNames } of searchable) {
    consider(Math.min(rankOf(names[0], true), rankOf(names[1], false)), table);
    const prefixes = wanted.includes(".") ? names.filter((name) => overlaps(name, wanted)) : [];
    columnNames.forEach((name, index) => {
      let rank = rankOf(name, true);
      if (prefixes.length) rank = Math.min(rank, ...prefixes.map((prefix) => rankOf(`${prefix}.${name}`, false)));
      consider(rank, table, table.columns[index]);
    });
  }
  return { total, found: ranks.flat().slice(0, limit) };
}

/** Whether the text starts with the end of the table's name, and goes on past it. */
function overlaps(table, text) {
  return [...text.matchAll(/\./g)].some(({ index }) => table.endsWith(text.slice(0, index)));
}
