// The search box and its results.

const MOST_RESULTS = 50;

function drawResults(limit) {
  const text = byId("search").value;
  const { total, found } = text.trim() ? search(text, limit) : { total: 0, found: [] };
  const entries = found.map(([table, column, tag]) => {
    const name = make("span", column ?? table.label, tag && make("span.tag", tag));
    return chooser(".spread", table, column, name, make("span.soft", column ? table.label : (table.type ?? table.kind)));
  });
  const more = make("button.more.soft", `${limit} of ${total.toLocaleString("en")} shown. Show more`);
  more.onclick = (event) => {
    event.stopPropagation();
    drawResults(limit * 4);
    byId("results").children[limit].focus();
  };
  const last = total > limit ? [more] : total ? [] : [make("p.soft", "Nothing has that name or tag.")];
  byId("results").replaceChildren(...entries, ...last);
  byId("results").hidden = !text.trim();
}

byId("search").oninput = byId("search").onclick = () => drawResults(MOST_RESULTS);
byId("finder").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && byId("results").hidden) drawResults(MOST_RESULTS);
  const stops = [byId("search"), ...byId("results").querySelectorAll("button")];
  if (step) event.preventDefault(), stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
  if (event.key === "Enter" && event.target === stops[0]) event.preventDefault(), stops[1]?.click();
  if (event.key === "Escape") event.stopPropagation(), stops[0].focus(), (byId("results").hidden = true);
  if (event.key.length === 1 && event.key !== " ") event.stopPropagation(), stops[0].focus();
};
onclick = ({ target }) => (byId("results").hidden ||= target !== byId("search"));
