// Tab moves between the graph and the panel's lists. The arrow keys move within them.

/** Makes one button of each group a stop for Tab: the chosen one, or else the first. */
function setTabStops() {
  for (const group of document.querySelectorAll("#canvas, .group")) {
    const buttons = [...group.querySelectorAll("button")];
    const stop = group.querySelector("button.chosen") ?? group.querySelector(".chosen .head") ?? buttons[0];
    for (const button of buttons) button.tabIndex = button === stop ? 0 : -1;
  }
}

byId("details").onkeydown = (event) => {
  const entries = [...byId("details").querySelectorAll("h2, .entry")].filter((each) => each.matches("h2, button"));
  const place = entries.indexOf(event.target);
  const next = { ArrowDown: place + 1, ArrowUp: place - 1, Home: 0, End: entries.length - 1 }[event.key];
  if (next === undefined || place < 0) return;
  event.preventDefault();
  entries[next]?.focus();
};

/** In the graph, an arrow goes to the nearest button in its direction. */
byId("canvas").onkeydown = (event) => {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!direction) return;
  event.preventDefault();
  const here = event.target.getBoundingClientRect();
  const distance = (button) => {
    const { x, y } = button.getBoundingClientRect();
    const ahead = (x - here.x) * direction[0] + (y - here.y) * direction[1];
    const aside = Math.abs(direction[0] ? y - here.y : x - here.x);
    return ahead > 1 ? ahead + (direction[0] ? aside / 2 : aside * 10) : Infinity;
  };
  const candidates = [...byId("canvas").querySelectorAll("button")].filter((button) => distance(button) < Infinity);
  const [nearest] = candidates.sort((a, b) => distance(a) - distance(b));
  if (!nearest) return;
  event.target.tabIndex = -1;
  nearest.tabIndex = 0;
  nearest.focus();
};

/** Drawing replaces the element that had the focus, so its successor gets it. */
function refocus(before, wasInGraph) {
  const panel = byId("details");
  const column = [...panel.querySelectorAll(".column")].find((each) => each.dataset.column === before.dataset.column);
  const inGraph = document.querySelector(".row.chosen") ?? document.querySelector(".card.chosen .head");
  const inPanel = !panel.hidden && (panel.querySelector(".chosen") ?? column ?? panel.querySelector("h2"));
  const next = (wasInGraph && inGraph) || inPanel || document.querySelector(".card.was-chosen .head") || byId("viewport");
  next.focus({ preventScroll: true });
}

onkeydown = (event) => {
  if (event.key === "Escape") choose(null);
  if (event.key === "/") {
    event.preventDefault();
    byId("search").select();
  }
};
