// The graph, and the drawing of the whole page from its address.

let size = { width: 1, height: 1 };
let zoom = 1;
let drawnAddress = null;

function rowEntry(table, name, chosen) {
  if (!isColumn(name)) return chooser(".row.clip.note", table, null, name);
  const isChosen = table === chosen.table && name === chosen.column;
  return chooser(isChosen ? ".row.clip.chosen" : ".row.clip", table, name, name);
}

/** How many of the table's parents and children are not drawn. */
function moreText(table, shown) {
  const unseen = [...table.parents, ...table.children].filter((other) => !shown.has(other)).length;
  if (unseen) return ` \u00b7 +${unseen} more`;
  return table.has_other_parents || table.has_other_children ? " \u00b7 + more" : "";
}

function card(table, rows, chosen, shown) {
  const kind = make("span.soft.clip", table.type ?? table.kind, moreText(table, shown));
  const head = chooser(".head", table, null, make("b", table.label), make("span.spread", kind, badge(table)));
  const element = make("div.card", head, rows.map((name) => rowEntry(table, name, chosen)));
  element.title = table.name;
  element.dataset.kind = table.kind;
  element.classList.toggle("chosen", table === chosen.table);
  element.classList.toggle("was-chosen", table.key === chosen.earlier);
  element.classList.toggle("broken", isBroken(table));
  element.classList.toggle("held", isHeldBack(table));
  return element;
}

/** The tables of the list that the panel shows, if it shows one. */
function listedTables({ tag, holders, list }) {
  if (tag) return holders.map(({ table }) => table);
  return list ? tables.filter(list.includes) : null;
}

/** What the graph shows: its tables, those that are not dimmed, a column's trace, and a caption. */
function planGraph(chosen) {
  if (chosen.column) {
    const traced = trace(chosen.table, chosen.column);
    const shown = new Set(traced.columns.keys());
    const subject = `Where ${chosen.column} comes from, and what it feeds${traced.isCut ? ", in part" : ""}.`;
    return { shown, lit: shown, traced, caption: `${subject} A dashed line chooses values or rows, and supplies none. A dotted one is not known.` };
  }
  const listed = listedTables(chosen);
  let shown = new Set(tables);
  let caption = "Choose a table, then one of its columns. The arrow keys move in the graph and in lists.";
  if (tables.length > MOST_CARDS) {
    const mostUrgent = listed ? listed[0] : tables.find(isBroken);
    const centre = chosen.table ?? (!listed && tables.find(({ key }) => key === chosen.earlier) || mostUrgent) ?? tables.findLast((table) => table.parents.length) ?? tables[0];
    shown = family(centre, MOST_CARDS / 2);
    caption = `The ${shown.size} tables nearest to ${centre.label}. Choose one, or search, to move.`;
  }
  const lit = chosen.table ? family(chosen.table) : new Set(listed ?? shown);
  return { shown, lit, traced: null, caption };
}

/** The lines to draw: between the columns of a trace, or else between tables. Each end is `[table, column]`. */
function planWires({ shown, lit, traced }, chosen) {
  if (traced) {
    const links = traced.links.filter(({ from, to }) => from[0] !== to[0]);
    const style = ({ from, kind }) => (kind === "UNKNOWN" || from[1] === ANY ? "unknown" : isDirect(kind) ? "" : "indirect");
    return links.map((link) => ({ ...link, classes: `lit ${style(link)}` }));
  }
  const wires = [];
  for (const table of shown) {
    for (const parent of table.parents.filter((each) => shown.has(each))) {
      let classes = lit.has(parent) && lit.has(table) ? "" : "dim";
      if (parent === chosen.table || table === chosen.table) classes = "lit";
      wires.push({ from: [parent], to: [table], classes });
    }
  }
  return wires;
}

function drawWires(wires, layout, rowsOf) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const port = ([table, column], offset) => {
    const { x, y } = layout.boxes.get(table);
    const down = column ? CARD.head + CARD.row * (rowsOf(table).indexOf(column) + 0.5) : CARD.head / 2;
    return [x + offset, y + down];
  };
  for (const { from, to, classes } of wires) {
    const path = svg.appendChild(document.createElementNS(svg.namespaceURI, "path"));
    path.setAttribute("d", wirePath(port(from, CARD.width), layout.lanes(from[0], to[0]), port(to, 0)));
    path.setAttribute("class", classes);
  }
  return svg;
}

function drawGraph(chosen) {
  const plan = planGraph(chosen);
  const rowsOf = (table) => [...(plan.traced?.columns.get(table) ?? [])];
  const layout = layOut(plan.shown, rowsOf);
  // A trace leaves other tables out on purpose, so its cards do not count them.
  const counted = plan.traced ? new Set(tables) : plan.shown;
  const cards = [...layout.boxes].map(([table, { x, y }]) => {
    const element = card(table, rowsOf(table), chosen, counted);
    element.classList.toggle("dim", !plan.lit.has(table));
    element.style.cssText = `left:${x}px;top:${y}px;width:${CARD.width}px;--head:${CARD.head}px`;
    return element;
  });
  byId("canvas").replaceChildren(drawWires(planWires(plan, chosen), layout, rowsOf), ...cards);
  byId("caption").textContent = plan.caption;
  size = layout;
  setZoom(Math.max(0.8, fittingZoom()));
  const centre = document.querySelector(".card.chosen") ?? document.querySelector(".card.was-chosen") ?? document.querySelector(".card.broken");
  centre?.scrollIntoView({ block: "center", inline: "center" });
}

/** What the address chooses, and a notice if it names a table or column that the page lacks. */
function readAddress() {
  const address = new URLSearchParams(location.hash.slice(1));
  const [key, name, tag] = [address.get("table"), address.get("column"), address.get("tag")];
  // A model has no dataset until its first build, so an address from before then has its name.
  const table = tables.find((each) => each.key === key) ?? tables.find(({ node, is_leftover }) => node && !is_leftover && `/${nodeLabel(node)}` === key);
  const column = table?.columns.some((each) => each.name === name) ? name : null;
  let missing = "";
  if (key && !table) missing = `This page has no table ${key}.`;
  if (table?.has_schema && name && !column) missing = `${table.label} has no column ${name}.`;
  let notice = missing && `${missing} It may have been renamed or removed since the address was shared.`;
  if (table && !table.has_schema && name && !column) notice = `The columns of ${table.label} are not known, so ${name} cannot be shown.`;
  const list = LISTS.find((each) => each.name === address.get("list"));
  return { table, column, list, tag, holders: tag && holdersOf(tag), notice };
}

function draw() {
  drawnAddress = location.hash;
  const chosen = { ...readAddress(), earlier: byId("details").dataset.table };
  byId("notice").textContent = chosen.notice;
  byId("results").hidden = true;
  drawPanel(chosen);
  drawGraph(chosen);
  setTabStops();
}

function followAddress() {
  if (location.hash === drawnAddress) return;
  const focused = document.activeElement;
  const wasInGraph = byId("canvas").contains(focused);
  draw();
  refocus(focused, wasInGraph);
}

function fittingZoom() {
  const { clientWidth, clientHeight } = byId("viewport");
  return Math.min(1.1, (clientWidth - 2) / size.width, (clientHeight - 2) / size.height);
}

function setZoom(value) {
  zoom = Math.min(2, Math.max(0.1, value));
  byId("canvas").style.cssText = `width:${size.width}px;height:${size.height}px;zoom:${zoom}`;
}

let dragged = 0; // pixels, since the button went down
byId("viewport").onmousedown = () => (dragged = 0);
byId("viewport").onmousemove = (event) => {
  if (event.buttons !== 1) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  byId("viewport").scrollBy(-event.movementX, -event.movementY);
};
// A drag that starts on a card ends in a click on it. A key's click has no count.
byId("viewport").addEventListener("click", (event) => event.detail && dragged > 4 && event.stopPropagation(), { capture: true });
byId("zoom-in").onclick = () => setZoom(zoom * 1.25);
byId("zoom-out").onclick = () => setZoom(zoom / 1.25);
byId("zoom-fit").onclick = () => setZoom(fittingZoom());
onhashchange = followAddress;

drawErrors();
drawProjects();
drawTotals();
draw();
