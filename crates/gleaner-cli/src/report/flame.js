// @ts-check
// Draws the flame graph whose data `profile/flame.rs` describes. Names are only ever set as text.

/** @typedef {{ label: string, isSize: boolean, shown: number, values: number[][] }} View */

/** @param {string} id */
const element = (id) => /** @type {HTMLInputElement} */ (document.getElementById(`flame-${id}`));

/** @type {{ names: string[], depths: number[], labels: number[], ends: number[], views: View[] }} */
const { names, depths, labels, ends, views } = JSON.parse(element('data').textContent ?? '');
element('data').remove();

const ROW_PIXELS = 19;
const NARROWEST_PIXELS = 3;

const count = depths.length;
const parents = new Int32Array(count);
/** The node that follows each node's descendants. */
const after = new Int32Array(count).fill(count);
for (let node = 0, open = /** @type {number[]} */ ([]); node < count; open.push(node++)) {
  while (open.length > depths[node]) after[open.pop() ?? 0] = node;
  parents[node] = open.at(-1) ?? -1;
}

let view = views[0];
let focus = 0;
/** Whether each name has the text that is searched for. */
let isMatch = names.map(() => false);
/** For each profile, each node's value with its descendants'. */
let totals = [new Float64Array(0)];

/** @param {number} value */
function format(value) {
  if (!view.isSize) return value.toLocaleString('en');
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${(value / 1024 ** power).toFixed(power && 1)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} part @param {number} whole */
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

/** @param {number} node */
function describe(node) {
  const shown = totals[view.shown];
  const figures = totals.map((total) => format(total[node])).join(' → ');
  return `${names[labels[node]]}: ${figures}, ${percent(shown[node], shown[0])}`;
}

/** @param {number} node */
function colour(node) {
  if (isMatch[labels[node]]) return '#d9a7f5';
  if (totals.length === 1) return `hsl(${15 + ((labels[node] * 17) % 40)} 90% ${72 + (labels[node] % 3) * 4}%)`;
  const [earlier, later] = totals.map((total) => total[node]);
  return `hsl(${later > earlier ? 5 : 215} 85% ${92 - (24 * Math.abs(later - earlier)) / Math.max(earlier, later, 1)}%)`;
}

function draw() {
  const graph = element('graph');
  const [shown, boxes] = [totals[view.shown], document.createDocumentFragment()];
  const least = (shown[focus] * NARROWEST_PIXELS) / graph.clientWidth;
  let deepest = 0;
  /** @param {number} node @param {number} left @param {number} width */
  const addBox = (node, left, width) => {
    const box = boxes.appendChild(document.createElement('button'));
    box.textContent = names[labels[node]];
    box.title = describe(node);
    box.value = String(node);
    box.classList.toggle('match', isMatch[labels[node]]);
    Object.assign(box.style, { left: `${100 * left}%`, width: `${100 * width}%` });
    Object.assign(box.style, { top: `${ROW_PIXELS * depths[node]}px`, background: colour(node) });
    deepest = Math.max(deepest, depths[node]);
  };
  /** @param {number} node @param {number} start */
  const addTree = (node, start) => {
    addBox(node, start / shown[focus] || 0, node === focus ? 1 : shown[node] / shown[focus]);
    const children = [];
    for (let child = node + 1; child < after[node]; child = after[child]) {
      if (shown[child] > least) children.push(child);
    }
    for (const child of children.sort((one, other) => shown[other] - shown[one])) {
      addTree(child, start);
      start += shown[child];
    }
  };
  for (let node = parents[focus]; node >= 0; node = parents[node]) addBox(node, 0, 1);
  addTree(focus, 0);
  graph.replaceChildren(boxes);
  graph.style.height = `${ROW_PIXELS * (deepest + 1)}px`;
  element('status').textContent = describe(focus);
}

/** Adds up the stacks for the chosen view and search, and draws them. */
function update() {
  view = views[Number(element('view').value)];
  const wanted = element('search').value.trim().toLowerCase();
  isMatch = names.map((name) => wanted !== '' && name.toLowerCase().includes(wanted));
  const isUnderMatch = new Uint8Array(count);
  for (let node = 1; node < count; node++) isUnderMatch[node] = isUnderMatch[parents[node]] | +isMatch[labels[node]];

  const isFiltered = wanted !== '' && element('only').checked;
  totals = view.values.map((values) => {
    const total = new Float64Array(count);
    ends.forEach((node, stack) => (total[node] += isFiltered && !isUnderMatch[node] ? 0 : values[stack]));
    for (let node = count - 1; node > 0; node--) total[parents[node]] += total[node];
    return total;
  });
  const values = view.values[view.shown];
  const all = values.reduce((sum, value) => sum + value, 0);
  const found = values.reduce((sum, value, stack) => sum + value * isUnderMatch[ends[stack]], 0);
  element('found').textContent = wanted && `Matches: ${format(found)}, ${percent(found, all)}`;
  while (focus > 0 && totals[view.shown][focus] === 0) focus = parents[focus];
  draw();
}

/** @param {Event} event @returns {number | undefined} */
const nodeOf = ({ target }) => (target instanceof HTMLButtonElement ? Number(target.value) : undefined);

element('view').append(...views.map(({ label }, index) => new Option(label, String(index))));
for (const id of ['view', 'search', 'only']) element(id).addEventListener('input', update);
element('graph').addEventListener('click', (event) => {
  focus = nodeOf(event) ?? focus;
  draw();
  // The button that was pressed has been replaced, and the keyboard must not lose its place.
  element('graph').querySelector(`[value="${focus}"]`)?.closest('button')?.focus({ preventScroll: true });
});
for (const type of ['mouseover', 'focusin']) {
  element('graph').addEventListener(type, (event) => (element('status').textContent = describe(nodeOf(event) ?? focus)));
}
addEventListener('resize', draw);
update();
