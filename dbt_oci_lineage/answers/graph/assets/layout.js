// Places cards in layers from left to right. A wire that skips layers gets a lane in each, so it crosses no card.

const CARD = { width: 184, head: 52, row: 24 };
const LETTER_WIDTH = 7.8;
const GAP = { x: 52, y: 20, lane: 8, margin: 28 };

function layers(shown) {
  const depths = new Map();
  const depth = (table) => {
    if (!depths.has(table)) {
      depths.set(table, 0); // ends a cycle
      depths.set(table, Math.max(0, ...table.parents.filter((p) => shown.has(p)).map((p) => depth(p) + 1)));
    }
    return depths.get(table);
  };
  shown.forEach(depth);
  // A table with no parents stands just left of its first reader.
  for (const table of shown) {
    const readers = table.children.filter((child) => shown.has(child));
    if (depths.get(table) === 0 && readers.length) {
      depths.set(table, Math.max(0, Math.min(...readers.map((child) => depths.get(child))) - 1));
    }
  }
  return depths;
}

function join(left, right) {
  left.right.push(right);
  right.left.push(left);
}

function layOut(shown, rowsOf) {
  const longest = Math.max(...[...shown].flatMap((table) => [table.label, ...rowsOf(table)]).map((name) => name.length));
  CARD.width = Math.min(330, Math.max(184, 28 + longest * LETTER_WIDTH));
  // A long label wraps, since its end may be all that tells it from another.
  const lines = Math.max(...[...shown].map((table) => Math.ceil((table.label.length * LETTER_WIDTH) / (CARD.width - 27))));
  CARD.head = 33 + 19 * Math.max(1, lines);
  const columns = [];
  const add = (layer, height) => {
    const box = { layer, height, y: 0, left: [], right: [], x: GAP.margin + layer * (CARD.width + GAP.x) };
    (columns[layer] ??= []).push(box);
    return box;
  };
  const boxes = new Map();
  for (const [table, layer] of layers(shown)) boxes.set(table, add(layer, CARD.head + CARD.row * rowsOf(table).length));

  const lanes = new Map(); // by parent: its box, then its lane in each later layer
  for (const [table, box] of boxes) {
    for (const parent of table.parents.filter((p) => shown.has(p) && boxes.get(p).layer < box.layer)) {
      if (!lanes.has(parent)) lanes.set(parent, [boxes.get(parent)]);
      const chain = lanes.get(parent);
      while (chain.at(-1).layer < box.layer - 1) {
        const lane = add(chain.at(-1).layer + 1, 0);
        join(chain.at(-1), lane);
        chain.push(lane);
      }
      join(chain[box.layer - 1 - chain[0].layer], box);
    }
  }

  const filled = columns.filter(Boolean);
  filled.forEach((column) => settle(column, []));
  for (const sides of [["left"], ["right"], ["left"], ["right"], ["left"], ["left", "right"]]) {
    const sweep = sides[0] === "left" ? filled : [...filled].reverse();
    sweep.forEach((column) => settle(column, sides));
  }
  const all = filled.flat();
  const top = Math.min(...all.map((box) => box.y)) - GAP.margin;
  all.forEach((box) => (box.y -= top));
  return {
    boxes,
    lanes: (from, to) => (lanes.get(from) ?? []).slice(1).filter((lane) => lane.layer < boxes.get(to).layer),
    width: Math.max(...all.map((box) => box.x)) + CARD.width + GAP.margin,
    height: Math.max(...all.map((box) => box.y + box.height)) + GAP.margin,
  };
}

/** Moves each box towards its neighbours. Boxes that would overlap move as one block, to their average wish. */
function settle(column, sides) {
  const middle = (box) => box.y + box.height / 2;
  for (const box of column) {
    const near = sides.flatMap((side) => box[side]);
    box.wish = near.length ? near.reduce((sum, other) => sum + middle(other), 0) / near.length : middle(box);
  }
  column.sort((a, b) => a.wish - b.wish);
  const blocks = [];
  let stacked = 0;
  for (const box of column) {
    const gap = box.height ? GAP.y : GAP.lane;
    box.y = stacked + gap / 2;
    stacked += box.height + gap;
    let block = { boxes: [box], total: box.wish - middle(box) };
    while (blocks.length && blocks.at(-1).total / blocks.at(-1).boxes.length > block.total / block.boxes.length) {
      const above = blocks.pop();
      block = { boxes: [...above.boxes, ...block.boxes], total: above.total + block.total };
    }
    blocks.push(block);
  }
  for (const { boxes, total } of blocks) boxes.forEach((box) => (box.y += total / boxes.length));
}

function wirePath(start, lanes, end) {
  let [x, y] = start;
  const curveTo = (toX, toY) => {
    const bend = Math.max(24, (toX - x) / 2);
    const curve = `C${x + bend},${y} ${toX - bend},${toY} ${toX},${toY}`;
    [x, y] = [toX + CARD.width, toY];
    return curve;
  };
  return `M${start}` + lanes.map((lane) => `${curveTo(lane.x, lane.y)}h${CARD.width}`).join("") + curveTo(...end);
}
