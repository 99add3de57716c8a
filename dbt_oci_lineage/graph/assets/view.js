// The graph, and the drawing of the whole page from its address.

let size = { width: 1, height: 1 };
let zoom = 1;

function card(table, rows, chosen, shown) {
  const unseen = [...table.parents, ...table.children].filter((other) => !shown.has(other)).length;
  const hasOthers = table.has_other_parents || table.has_other_children;
  const kind = make("span.soft.clip", table.type ?? table.kind, unseen ? ` \u00b7 +${unseen} more` : hasOthers && " \u00b7 + more");
  const element = make(
    "div.card",
    chooser(".head", table, null, make("b", table.label), make("span.spread", kind, badge(table))),
    rows.map((name) => {
      const isChosen = table === chosen.table && name === chosen.column;
      return chooser(`.row.clip${isChosen ? ".chosen" : isColumn(name) ? "" : ".note"}`, table, isColumn(name) ? name : null, name);
    }),
  );
  element.title = table.name;
  element.dataset.kind = table.kind;
  element.classList.toggle("chosen", table === chosen.table);
  element.classList.toggle("broken", isBroken(table));
  element.classList.toggle("held", isHeldBack(table));
  return element;
}

function drawGraph(chosen) {
  const traced = chosen.column ? trace(chosen.table, chosen.column) : null;
  const listed = chosen.tag ? chosen.holders.map(({ table }) => table) : chosen.list && tables.filter(chosen.list[2]);
  const centre = chosen.table ?? (listed ? listed[0] : tables.find(isBroken)) ?? tables.findLast((table) => table.parents.length) ?? tables[0];
  const isSmall = tables.length <= MOST_CARDS;
  const shown = traced ? new Set(traced.columns.keys()) : isSmall ? new Set(tables) : family(centre, MOST_CARDS / 2);
  const lit = chosen.table && !traced ? family(chosen.table) : listed ? new Set(listed) : shown;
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
    element.classList.toggle("was-chosen", table.key === chosen.earlier);
    element.style.cssText = `left:${x}px;top:${y}px;width:${CARD.width}px;--head:${CARD.head}px`;
    return element;
  });
  byId("canvas").replaceChildren(svg, ...cards);
  size = layout;
  setZoom(Math.max(0.8, fittingZoom()));
  (document.querySelector(".card.chosen") ?? document.querySelector(".card.broken"))?.scrollIntoView({ block: "center", inline: "center" });
  byId("caption").textContent = traced
    ? `Where ${chosen.column} comes from, and what it feeds${traced.isCut ? ", in part" : ""}. A dashed line chooses values or rows, and supplies none.`
    : isSmall
      ? "Choose a table, then one of its columns. The arrow keys move in the graph and in lists."
      : `The ${shown.size} tables nearest to ${centre.label}. Choose one, or search, to move.`;
}

function draw(event) {
  const address = new URLSearchParams(location.hash.slice(1));
  const [key, name] = [address.get("table"), address.get("column")];
  const table = tables.find((each) => each.key === key);
  const column = table?.columns.some((each) => each.name === name) ? name : null;
  const list = Object.hasOwn(LISTS, address.get("list")) && LISTS[address.get("list")];
  const gone = key && !table ? `This page has no table ${key}.` : table && name && !column && `${table.label} has no column ${name}.`;
  byId("notice").textContent = gone ? `${gone} It may have been renamed or removed since the address was shared.` : "";
  byId("results").hidden = true;
  const [focused, earlier] = [document.activeElement, byId("details").dataset.table];
  const wasInGraph = byId("canvas").contains(focused);
  const tag = address.get("tag");
  const chosen = { table, column, list, tag, holders: tag && holdersOf(tag), earlier };
  drawPanel(chosen);
  drawGraph(chosen);
  setTabStops();
  if (event) refocus(focused, wasInGraph);
}

function fittingZoom() {
  const { clientWidth, clientHeight } = byId("viewport");
  return Math.min(1.1, (clientWidth - 2) / size.width, (clientHeight - 2) / size.height);
}

function setZoom(value) {
  zoom = Math.min(2, Math.max(0.1, value));
  byId("canvas").style.cssText = `width:${size.width}px;height:${size.height}px;zoom:${zoom}`;
}

byId("viewport").onmousemove = (event) => event.buttons === 1 && byId("viewport").scrollBy(-event.movementX, -event.movementY);
byId("zoom-in").onclick = () => setZoom(zoom * 1.25);
byId("zoom-out").onclick = () => setZoom(zoom / 1.25);
byId("zoom-fit").onclick = () => setZoom(fittingZoom());
onhashchange = draw;

drawErrors();
drawTotals();
draw();
