// The search box and its results.

const MOST_RESULTS = 50;

function resultEntry({ table, column, note }) {
  const name = make("span", column ?? table.label, note && make("span.tag", note));
  return chooser(".spread", table, column, name, make("span.soft", column ? table.label : (table.type ?? table.kind)));
}

function tagEntry(tag, words) {
  const entry = make("button.spread", make("b", `tag:${tag}`), make("span.soft", words));
  return Object.assign(entry, { onclick: () => go({ tag }) });
}

/** A tag must match whole. Until it does, the tags that begin so are offered. */
function searchTag(tag, limit) {
  const holders = tag ? holdersOf(tag) : [];
  if (holders.length) {
    const entries = [tagEntry(tag, `list all ${holders.length}, with owners`), ...holders.slice(0, limit - 1).map(resultEntry)];
    return { total: holders.length + 1, entries };
  }
  const keys = [...tagKeys].filter((key) => key.toLowerCase().startsWith(tag.toLowerCase())).sort();
  return { total: keys.length, entries: keys.slice(0, limit).map((key) => tagEntry(key, "tag")) };
}

function results(text, limit) {
  if (/^tag:/i.test(text)) return searchTag(text.slice(4).trim(), limit);
  const { total, found } = text ? searchNames(text, limit) : { total: 0, found: [] };
  return { total, entries: found.map(resultEntry) };
}

function drawResults(limit) {
  const text = byId("search").value;
  const { total, entries } = results(text.trim(), limit);
  const more = make("button.more.soft", `${limit} of ${total.toLocaleString("en")} shown. Show more`);
  more.onclick = (event) => {
    event.stopPropagation();
    drawResults(limit * 4);
    byId("results").children[limit].focus();
  };
  if (total > limit) entries.push(more);
  if (!total) entries.push(make("p.soft", "Nothing has that in its name, tags or description."));
  byId("results").replaceChildren(...entries);
  byId("results").hidden = !text.trim();
}

byId("search").oninput = byId("search").onclick = () => drawResults(MOST_RESULTS);
byId("finder").onkeydown = (event) => {
  const [box, list] = [byId("search"), byId("results")];
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step) {
    event.preventDefault();
    if (list.hidden) drawResults(MOST_RESULTS);
    const stops = [box, ...list.querySelectorAll("button")];
    stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
  } else if (event.key === "Enter" && event.target === box) {
    event.preventDefault();
    list.querySelector("button")?.click();
  } else if (event.key === "Escape") {
    event.stopPropagation();
    box.focus();
    list.hidden = true;
  } else if (event.key.length === 1 && event.key !== " ") {
    // Typing goes on in the box, even from a result.
    event.stopPropagation();
    box.focus();
  }
};
onclick = ({ target }) => {
  if (target !== byId("search")) byId("results").hidden = true;
};
