"use strict";
// The tables, and questions about them. Exposures become tables too, so that they are drawn at the far right.

const MOST_CARDS = 60;
const tables = JSON.parse(document.getElementById("data").textContent);
const tableCount = tables.length;
const exposures = new Map();

for (const table of tables.slice()) {
  for (const { name, type, url } of table.exposures ?? []) {
    if (!exposures.has(name)) {
      exposures.set(name, { id: tables.length, name, label: name, kind: "exposure", type, url, parents: [] });
      tables.push(exposures.get(name));
    }
    exposures.get(name).parents.push(table.id);
  }
}
for (const table of tables) {
  for (const list of ["columns", "checks", "influences", "parents"]) table[list] ??= [];
  table.children = [];
  table.key = `${table.namespace ?? "exposure"}/${table.name}`;
}
for (const table of tables) {
  table.parents = table.parents.map((id) => tables[id]);
  for (const parent of table.parents) parent.children.push(table);
}

function health(table) {
  const statuses = table.checks.map((check) => check.status);
  return ["fail", "warn", "pass"].find((status) => statuses.includes(status));
}

const isBroken = (table) => table.status === "failed" || health(table) === "fail";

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

const ROWS = "(which rows)";
const isDirect = (kind) => ["IDENTITY", "TRANSFORMATION", "AGGREGATION", ""].includes(kind);

function originsOf(table, name) {
  const origins = table.columns.find((column) => column.name === name)?.origins ?? [];
  return origins.map(([id, column, kind]) => ({ from: [tables[id], column], to: [table, name], kind }));
}

function usesOf(table, name) {
  return table.children.flatMap((child) =>
    [...child.columns, { name: ROWS, origins: child.influences }].flatMap((column) =>
      (column.origins ?? [])
        .filter(([id, origin]) => tables[id] === table && origin === name)
        .map(([, , kind]) => ({ from: [table, name], to: [child, column.name], kind })),
    ),
  );
}

/** Where a column comes from and what it feeds: the columns by table, and the links between them. */
function trace(table, name) {
  const columns = new Map([[table, new Set([name])]]);
  const links = [];
  let isCut = false;
  for (const [step, end] of [[originsOf, "from"], [usesOf, "to"]]) {
    const pending = [[table, name]];
    const room = columns.size + MOST_CARDS / 2;
    for (const here of pending) {
      for (const link of step(...here)) {
        const [next, column] = link[end];
        if (!columns.has(next) && columns.size >= room) {
          isCut = true;
          continue;
        }
        if (!columns.has(next)) columns.set(next, new Set());
        if (!columns.get(next).has(column)) columns.get(next).add(column), pending.push(link[end]);
        links.push(link);
      }
    }
  }
  return { columns, links, isCut };
}

function search(text, limit) {
  const wanted = text.trim().toLowerCase();
  const has = (name) => name.toLowerCase().includes(wanted);
  const found = tables.filter((table) => has(table.label) || has(table.name)).map((table) => [table]);
  found.sort(([a], [b]) => has(b.label) - has(a.label) || a.label.length - b.label.length);
  for (const table of tables) {
    if (found.length >= limit) break;
    const named = table.columns.filter(({ name }) => has(wanted.includes(".") ? `${table.label}.${name}` : name));
    found.push(...named.map((column) => [table, column.name]));
  }
  return found.slice(0, limit);
}
