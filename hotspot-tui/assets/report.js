// Draws the flame graphs of an HTML report. Names only ever become `textContent` or a `title`.
"use strict";

/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} kind
 * @property {number} before An amount in a second, as is `after`.
 * @property {number} after
 * @property {Frame | undefined} caller
 * @property {Frame[]} callees
 */
/** @typedef {{unit: string, isDiff: boolean, leastShare: number, root: Frame, zoomed: Frame}} Graph */

const ROW_PIXELS = 18;
/** A narrower frame is not drawn. */
const LEAST_WIDTH = 0.0008;
/** A framework frame is folded away if one callee has this share of it. */
const PASSED_ON = 0.95;

/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement | null} */ (document.getElementById(id));
const statusLine = /** @type {HTMLElement} */ (document.getElementById("status"));
const panes = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".flame")]);
const buttons = [...document.querySelectorAll("nav button")];

/**
 * @param {string} json
 * @returns {Graph}
 */
function parse(json) {
  /** @type {{unit: string, is_diff: boolean, least_share: number, names: [string, string][], frames: number[][]}} */
  const data = JSON.parse(json);
  /** @type {Frame[]} */
  const path = [];
  for (const [depth, number, before, after] of data.frames) {
    const [name, kind] = data.names[number];
    path[depth] = { name, kind, before, after, caller: path[depth - 1], callees: [] };
    path[depth].caller?.callees.push(path[depth]);
  }
  return { unit: data.unit, isDiff: data.is_diff, leastShare: data.least_share, root: path[0], zoomed: path[0] };
}

const graphs = panes.map((pane) => (pane.dataset.graph ? parse(pane.dataset.graph) : undefined));
let shown = Math.max(0, graphs.findIndex(Boolean));

/** @param {Frame} frame */
const weight = (frame) => (input("before")?.checked ? frame.before : frame.after);

/** @param {Frame} frame */
function isFound(frame) {
  const text = input("search")?.value.trim().toLowerCase();
  return Boolean(text && frame.name.toLowerCase().includes(text));
}

/**
 * @param {number} amount
 * @param {string} unit
 */
function rate(amount, unit) {
  const [step, names] =
    unit === "bytes" ? [1024, ["B", "KiB", "MiB", "GiB"]] : unit === "ns" ? [1000, ["ns", "µs", "ms", "s"]] : [1000, ["", "k", "M"]];
  const power = Math.min(names.length - 1, Math.floor(Math.log(Math.max(amount, 1)) / Math.log(step)));
  return `${Number((amount / step ** power).toPrecision(3))} ${names[power]}/s`;
}

/** @param {Frame} frame */
function change({ before, after }) {
  if (before === 0 || after === 0) return before === 0 ? "new" : "gone";
  return `${after < before ? "−" : "+"}${Math.abs(100 * (after / before - 1)).toFixed(0)}%`;
}

/**
 * @param {number} amount
 * @param {Graph} graph
 */
const percent = (amount, graph) => `${((100 * amount) / (weight(graph.root) || 1)).toFixed(1)}%`;

/**
 * @param {Frame} frame
 * @param {Graph} graph
 */
function describe(frame, graph) {
  const now = rate(frame.after, graph.unit);
  const figures = graph.isDiff ? `${rate(frame.before, graph.unit)} → ${now}, ${change(frame)}` : now;
  const omitted = frame === graph.root ? `, without the frames under ${Number((100 * graph.leastShare).toPrecision(1))}%` : "";
  return `${percent(weight(frame), graph)}, ${figures}: ${frame.name}${omitted}`;
}

/**
 * @param {Frame} frame
 * @param {Graph} graph
 */
function colour(frame, graph) {
  if (isFound(frame)) return "var(--found)";
  if (!graph.isDiff) return `var(--${frame.kind})`;
  const strength = (100 * Math.abs(frame.after - frame.before)) / Math.max(frame.after, frame.before);
  return `color-mix(in srgb, var(--${frame.after > frame.before ? "grown" : "shrunk"}) ${strength}%, var(--same))`;
}

/** @param {Frame} frame */
function isFolded(frame) {
  const passesOn = frame.callees.some((callee) => callee.kind === "framework" && weight(callee) >= PASSED_ON * weight(frame));
  return input("fold")?.checked && passesOn && frame.kind === "framework" && frame.caller?.kind === "framework" && !isFound(frame);
}

/**
 * The weight of the stacks that the search finds a frame in.
 * @param {Graph} graph
 */
function foundWeight(graph) {
  let found = 0;
  const pending = [...graph.root.callees];
  for (let frame; (frame = pending.pop()); ) {
    if (isFound(frame)) found += weight(frame);
    else pending.push(...frame.callees);
  }
  return found;
}

/**
 * @param {Graph} graph
 * @param {Frame} frame
 * @param {{row: number, left: number, width: number}} place
 */
function box(graph, frame, { row, left, width }) {
  const element = document.createElement("div");
  const isJava = frame.kind === "own" || frame.kind === "framework";
  const name = isJava && width < 0.3 ? frame.name.split(".").slice(-2).join(".") : frame.name;
  element.textContent = width < 0.02 ? "" : graph.isDiff ? `${change(frame)} ${name}` : name;
  element.title = describe(frame, graph);
  element.classList.toggle("found", isFound(frame));
  element.style.cssText = `top: ${row * ROW_PIXELS}px; left: ${100 * left}%; width: ${100 * width}%; background: ${colour(frame, graph)}`;
  element.onmouseenter = () => (statusLine.textContent = element.title);
  element.onclick = () => {
    graph.zoomed = frame;
    draw();
  };
  return element;
}

/**
 * @param {Graph} graph
 * @param {HTMLElement} pane
 */
function drawGraph(graph, pane) {
  /** @type {Frame[]} */
  const above = [];
  for (let frame = graph.zoomed.caller; frame; frame = frame.caller) {
    if (!isFolded(frame)) above.unshift(frame);
  }
  const boxes = document.createDocumentFragment();
  above.forEach((frame, row) => boxes.appendChild(box(graph, frame, { row, left: 0, width: 1 })).classList.add("above"));
  let rows = above.length;
  const pending = [{ frame: graph.zoomed, row: above.length, left: 0 }];
  for (let next; (next = pending.pop()); ) {
    let { frame, row, left } = next;
    const width = weight(frame) / weight(graph.zoomed);
    const isNative = frame.kind === "native" || frame.kind === "kernel";
    if (!(width >= LEAST_WIDTH) || (isNative && !input("native")?.checked && frame !== graph.zoomed)) continue;
    if (!isFolded(frame) || frame === graph.zoomed) {
      boxes.append(box(graph, frame, { row, left, width }));
      row += 1;
    }
    rows = Math.max(rows, row);
    for (const callee of frame.callees) {
      pending.push({ frame: callee, row, left });
      left += weight(callee) / weight(graph.zoomed);
    }
  }
  pane.replaceChildren(boxes);
  pane.style.height = `${rows * ROW_PIXELS}px`;
  statusLine.textContent = input("search")?.value.trim() ? `${percent(foundWeight(graph), graph)} match` : describe(graph.zoomed, graph);
}

function draw() {
  panes.forEach((pane, index) => (pane.hidden = index !== shown));
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", String(index === shown)));
  statusLine.textContent = "";
  const graph = graphs[shown];
  if (graph) drawGraph(graph, panes[shown]);
}

buttons.forEach((button, index) =>
  button.addEventListener("click", () => {
    shown = index;
    draw();
  }),
);
for (const id of ["search", "fold", "native", "before"]) {
  input(id)?.addEventListener("input", () => {
    // A frame that is new or gone has no width on the other side.
    for (const graph of graphs) if (graph && weight(graph.zoomed) === 0) graph.zoomed = graph.root;
    draw();
  });
}
draw();
