// Draws the page from the address's fragment. Users' text only ever becomes text nodes.

const byId = (id) => document.getElementById(id);
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const MARKS = { pass: "\u2713", warn: "!", fail: "\u2717" };
let size = { width: 1, height: 1 };
let zoom = 1;

function make(tagAndClasses, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = document.createElement(tag);
  element.className = classes.join(" ");
  element.append(...children.flat().filter(Boolean));
  return element;
}

function choose(table, column) {
  location.hash = table ? new URLSearchParams({ table: table.key, ...(column && { column }) }) : "";
}

function chooser(classes, table, column, ...children) {
  return Object.assign(make(`button${classes}`, ...children), { onclick: () => choose(table, column) });
}

function card(table, rows, chosen, shown) {
  const state = health(table);
  const number = table.checks.filter((check) => check.status === state).length;
  const badge = ["failed", "stopped"].includes(table.status)
    ? make(`span.${table.status}`, table.status)
    : make(`span.${state ?? "soft"}`, state && `${MARKS[state]} ${plural(number, "test")}`);
  const unseen = [...table.parents, ...table.children].filter((other) => !shown.has(other)).length;
  const kind = make("span.soft.clip", table.type ?? table.kind, unseen && ` \u00b7 +${unseen} more`);
  const element = make(
    "div.card",
    chooser(".head", table, null, make("b.clip", table.label), make("span.spread", kind, badge)),
    rows.map((name) => {
      const isChosen = table === chosen.table && name === chosen.column;
      return chooser(`.row.clip${isChosen ? ".chosen" : ""}`, table, name === ROWS ? null : name, name);
    }),
  );
  element.title = table.name;
  element.dataset.kind = table.kind;
  element.classList.toggle("chosen", table === chosen.table);
  element.classList.toggle("broken", isBroken(table));
  return element;
}

function drawGraph(chosen) {
  const traced = chosen.column ? trace(chosen.table, chosen.column) : null;
  const centre = chosen.table ?? tables.find(isBroken) ?? tables.findLast((table) => table.parents.length) ?? tables[0];
  const isSmall = tables.length <= MOST_CARDS;
  const shown = traced ? new Set(traced.columns.keys()) : isSmall ? new Set(tables) : family(centre, MOST_CARDS / 2);
  const lit = chosen.table && !traced ? family(chosen.table) : shown;
  const rowsOf = (table) => [...(traced?.columns.get(table) ?? [])];
  const layout = layOut(shown, rowsOf);

  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const port = (table, column, offset) => {
    const { x, y } = layout.boxes.get(table);
    return [x + offset, y + (column ? CARD.head + CARD.row * (rowsOf(table).indexOf(column) + 0.5) : CARD.head / 2)];
  };
  const wire = (from, to, classes) => {
    const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
    path.setAttribute("d", wirePath(port(from[0], from[1], CARD.width), layout.lanes(from[0], to[0]), port(to[0], to[1], 0)));
    path.setAttribute("class", classes);
  };
  for (const { from, to, kind } of traced?.links ?? []) {
    if (from[0] !== to[0]) wire(from, to, isDirect(kind) ? "lit" : "lit indirect");
  }
  const cards = [...layout.boxes].map(([table, { x, y }]) => {
    for (const parent of traced ? [] : table.parents.filter((p) => shown.has(p))) {
      wire([parent], [table], [parent, table].includes(chosen.table) ? "lit" : lit.has(parent) && lit.has(table) ? "" : "dim");
    }
    const element = card(table, rowsOf(table), chosen, traced ? new Set(tables) : shown);
    element.classList.toggle("dim", !lit.has(table));
    element.style.cssText = `left:${x}px;top:${y}px;width:${CARD.width}px`;
    return element;
  });
  byId("canvas").replaceChildren(svg, ...cards);
  size = layout;
  setZoom(Math.max(0.8, fittingZoom()));
  document.querySelector(".card.chosen")?.scrollIntoView({ block: "center", inline: "center" });
  byId("caption").textContent = traced
    ? `Where ${chosen.column} comes from, and what it feeds${traced.isCut ? " (nearest tables only)" : ""}. A dashed line chooses values or rows, and supplies none.`
    : isSmall
      ? "Choose a table, then one of its columns."
      : `The ${shown.size} tables nearest to ${centre.label}. Choose one, or search, to move.`;
}

function columnEntry(table, column, isChosen) {
  const origins = originsOf(table, column.name).map(({ from, kind }) =>
    make("p.soft", `\u2190 ${from[0].label}.${from[1]}`, kind && ` (${kind.toLowerCase()})`),
  );
  const heading = make("span.spread", make("code", column.name), make("code.soft.clip", column.type));
  const more = [column.description && make("p.soft", column.description), ...(isChosen ? origins : [])];
  return chooser(isChosen ? ".column.chosen" : ".column", table, isChosen ? null : column.name, heading, more);
}

function drawDetails({ table, column }) {
  const panel = byId("details");
  panel.hidden = !table;
  if (!table) return;
  const section = (title, items) => (items.length ? [make("h3", title), ...items] : []);
  const builtAt = table.built_at && new Date(table.built_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const facts = [table.type ?? table.kind, table.rows != null && `${plural(table.rows, "row")} written`];
  const check = ({ name, status, column }) =>
    make("p.spread", make("span", make(`b.${status}`, MARKS[status]), ` ${name}`), make("code.soft.clip", column));
  const close = Object.assign(chooser(".soft", null, null, "\u2715"), { ariaLabel: "Close" });
  const parts = [
    make("div.spread", make("h2", table.label), close),
    table.namespace && make("p.soft", make("code", table.name), "\n", make("code", table.namespace)),
    make("p.soft", facts.filter(Boolean).join(" \u00b7 "), builtAt && `\nBuilt ${builtAt}`),
    table.description && make("p", table.description),
    /^https?:\/\//.test(table.url) && make("p", Object.assign(make("a", table.url), { href: table.url, rel: "noreferrer" })),
    section("Error", table.error ? [make("pre.failed", table.error)] : []),
    section(table.has_schema ? "Columns" : "Columns that are known", table.columns.map((c) => columnEntry(table, c, c.name === column))),
    section("Tests", table.checks.map(check)),
    section("Exposures", (table.exposures ?? []).map(({ name }) => chooser(".column", exposures.get(name), null, name))),
    section("Code", table.sql ? [make("pre", table.sql.trim())] : []),
  ];
  panel.replaceChildren(...parts.flat().filter(Boolean));
  panel.querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

function draw() {
  const address = new URLSearchParams(location.hash.slice(1));
  const table = tables.find(({ key }) => key === address.get("table"));
  const chosen = { table, column: table && address.get("column") };
  byId("results").hidden = true;
  drawDetails(chosen);
  drawGraph(chosen);
}

function fittingZoom() {
  const { clientWidth, clientHeight } = byId("viewport");
  return Math.min(1.1, (clientWidth - 2) / size.width, (clientHeight - 2) / size.height);
}

function setZoom(value) {
  zoom = Math.min(2, Math.max(0.1, value));
  byId("canvas").style.cssText = `width:${size.width}px;height:${size.height}px;zoom:${zoom}`;
}

byId("search").oninput = byId("search").onfocus = ({ target }) => {
  const found = search(target.value, 50).map(([table, column]) =>
    chooser(".spread", table, column, make("span.clip", column ?? table.label), make("span.soft.clip", column ? table.label : table.kind)),
  );
  byId("results").replaceChildren(...(found.length ? found : [make("p.soft", "Nothing has that name.")]));
  byId("results").hidden = !target.value.trim();
};
onkeydown = (event) => {
  const isSearching = event.target === byId("search");
  if (event.key === "Enter" && isSearching) byId("results").querySelector("button")?.click();
  if (event.key === "Escape" && !isSearching) choose(null);
  if (event.key === "/" && !isSearching) event.preventDefault(), byId("search").select();
};
onclick = ({ target }) => (byId("results").hidden ||= target !== byId("search"));
byId("viewport").onmousemove = (event) => event.buttons === 1 && byId("viewport").scrollBy(-event.movementX, -event.movementY);
byId("zoom-in").onclick = () => setZoom(zoom * 1.25);
byId("zoom-out").onclick = () => setZoom(zoom / 1.25);
byId("zoom-fit").onclick = () => setZoom(fittingZoom());
onhashchange = draw;

const sum = (measure) => tables.reduce((total, table) => total + measure(table), 0);
const broken = sum(isBroken);
byId("totals").append(
  [plural(tableCount, "table"), plural(sum((t) => t.columns.length), "column"), plural(sum((t) => t.checks.length), "test")].join(" \u00b7 "),
  make("span.fail", broken && ` \u00b7 ${broken} failing`),
);
draw();
