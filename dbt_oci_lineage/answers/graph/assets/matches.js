// What matches a search: by name, or by tag.

// Names in lower case, made once: search reads every column at each key.
const plain = (name) => name.normalize("NFKC").toLowerCase().replace(/["`]/g, "");
const searchable = [...tables].sort((a, b) => a.label.length - b.label.length).map((table) => ({
  table,
  names: [plain(table.label), plain(table.name), plain(table.node ?? (table.kind === "exposure" ? table.id : table.label))],
  columnNames: table.columns.map(({ name }) => plain(name)),
}));

/**
 * The number of matches, and the best `limit` of them: exact names, then beginnings, then parts, then tags and descriptions.
 * Each has a table, and perhaps a column and a note.
 */
function searchNames(text, limit) {
  const wanted = plain(text.trim()).replace(/^(source|exposure|metric|fqn):|^\+|\+$/g, "");
  const ending = `.${wanted}`;
  const [EXACT, BEGINNING, PART, TAG] = [0, 1, 2, 3];
  const ranks = Array.from({ length: 8 }, () => []); // for each rank, its tables and then its columns
  const words = wanted.split(/\s+/);
  const hasEveryWord = (text) => Boolean(text) && words.every((word) => plain(text).includes(word));
  let total = 0;
  const rankOf = (name, isShortName) => {
    const at = name.indexOf(wanted);
    if (at < 0) return TAG;
    if (name === wanted || name.endsWith(ending)) return EXACT;
    return at === 0 && isShortName ? BEGINNING : PART;
  };
  const add = (rank, table, column, note) => {
    const found = ranks[2 * rank + (column ? 1 : 0)];
    if (found.length < limit) found.push({ table, column: column?.name, note });
    total += 1;
  };
  const consider = (rank, table, column) => {
    if (rank !== TAG) return add(rank, table, column);
    const { tags, fields, description, file, title } = column ?? table;
    const field = fields?.find((each) => plain(each).includes(wanted) || wanted.endsWith(`.${plain(each)}`));
    const tag = tags?.find((each) => plain(each).includes(wanted));
    const other = [file, title].find(hasEveryWord);
    const note = field ?? tag ?? other ?? (hasEveryWord(description) && "in its description");
    if (note) add(field ? PART : TAG, table, column, note);
  };
  for (const { table, names, columnNames } of searchable) {
    const isItsNode = wanted.includes(".") && `.${names[2]}`.endsWith(ending);
    consider(isItsNode ? EXACT : Math.min(rankOf(names[0], true), rankOf(names[1], false)), table);
    for (const id of table.ephemeral_models) {
      const rank = plain(id) === wanted ? EXACT : rankOf(plain(nodeLabel(id)), true);
      if (rank !== TAG) add(rank, table, null, `includes ${nodeLabel(id)}`);
    }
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

/** `wanted` is KEY or KEY=VALUE. A table or a column holds each tag as `KEY` or `KEY: VALUE`. */
function hasTag({ tags = [] }, wanted) {
  const text = wanted.toLowerCase().replace("=", ": ");
  return tags.some((each) => {
    const tag = each.toLowerCase();
    return [tag, `${tag}: true`].includes(text) || tag.startsWith(`${text}: `) || tag === wanted.toLowerCase();
  });
}

const tagKeys = new Set(tables.flatMap((table) => [table, ...table.columns].flatMap(({ tags = [] }) => tags.map((tag) => tag.split(": ")[0]))));

/** The tagged tables and columns, and then the columns that get their values unmasked, and the exposures that show them. */
function holdersOf(tag) {
  const found = [];
  const seen = new Map(tables.map((table) => [table, new Set()]));
  const pending = [];
  const follow = (table, name) => {
    if (seen.get(table).has(name)) return;
    seen.get(table).add(name);
    if (table.kind !== "exposure") pending.push([table, name]);
  };
  for (const table of tables) {
    const isWhole = hasTag(table, tag);
    if (isWhole) found.push({ table, note: "tagged" });
    if (isWhole && !table.columns.length) follow(table, table.kind === "exposure" ? null : ANY);
    for (const column of table.columns.filter((each) => isWhole || hasTag(each, tag))) {
      follow(table, column.name);
      if (!isWhole) found.push({ table, column: column.name, note: "tagged" });
    }
  }
  for (const [table, name] of pending) {
    for (const { to: [next, column], kind, isMasked } of usesOf(table, name)) {
      const getsValues = next.kind === "exposure" || (!isMasked && (column === ANY || isDirect(kind)));
      if (!getsValues || seen.get(next).has(column)) continue;
      follow(next, column);
      found.push(column === ANY ? { table: next, note: "perhaps" } : { table: next, column, note: `from ${table.label}${isColumn(name) ? `.${name}` : ""}` });
    }
  }
  return found;
}
