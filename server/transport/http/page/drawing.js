// Draws an answer over its picture.
import { runsOf } from "./answers.js";

// Of COCO's 17 keypoints.
const LIMBS = [
  [0, 1], [0, 2], [1, 3], [2, 4], [5, 6], [5, 7], [7, 9], [6, 8],
  [8, 10], [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
const LEAST_VISIBLE_SCORE = 0.3;
const COLOURS_PER_DEPTH = 7; // So that a second model's classes differ from the first's.

export const colourOf = (id) => `oklch(${[0.82, 0.72, 0.9][Math.abs(id) % 3]} 0.19 ${(id * 137.5 + 150) % 360})`;
const scored = (text, score) => `${text} ${score.toFixed(2)}`;
const packed = (red, green, blue, alpha) => red | (green << 8) | (blue << 16) | (alpha << 24);

const swatch = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
function tintOf(id) {
  swatch.fillStyle = colourOf(id);
  swatch.fillRect(0, 0, 1, 1);
  return packed(...swatch.getImageData(0, 0, 1, 1).data.slice(0, 3), 125);
}

// `fill` gets the pixels of a grid, packed, which are then stretched over `region`.
function drawGrid(pen, [height, width], [x1, y1, x2, y2], fill) {
  if (height * width === 0) return;
  const pixels = new ImageData(width, height);
  fill(new Uint32Array(pixels.data.buffer));
  const grid = new OffscreenCanvas(width, height);
  grid.getContext("2d").putImageData(pixels, 0, 0);
  pen.drawImage(grid, x1, y1, x2 - x1, y2 - y1);
}

function drawMask(pen, { counts, size, region }, id) {
  const [[height, width], tint] = [size, tintOf(id)];
  drawGrid(pen, size, region, (pixels) => {
    let at = 0; // The runs go down each column in turn, and begin with clear ones.
    runsOf(counts).forEach((run, i) => {
      const end = at + run;
      if (i % 2 === 1) for (; at < end; ++at) pixels[(at % height) * width + Math.floor(at / height)] = tint;
      at = end;
    });
  });
}

function levelColour(level) {
  const along = level * (VIRIDIS.length - 1);
  const below = Math.min(Math.floor(along), VIRIDIS.length - 2);
  return VIRIDIS[below].map((from, channel) => from + (VIRIDIS[below + 1][channel] - from) * (along - below));
}

// Its class and score, and what second models read or recognised in it.
function captionOf({ label, score, second }) {
  const read = second.find((answer) => answer.text);
  if (read && label === "text") return read.text;
  const more = second.map(({ text, classes }) => (classes ? scored(classes[0].label, classes[0].score) : text));
  return [scored(label, score), ...more.filter(Boolean)].join(" · ");
}

// The corner of a turned object's upright box is empty, so its label starts at its highest corner.
function labelledBox({ box: [x1, y1, x2, y2], corners = [[x1, y1]] }) {
  const gap = Math.min(...corners.map(([x, y]) => x - x1 + y - y1));
  const [highest] = corners.reduce((a, b) => (b[1] < a[1] ? b : a));
  return [gap > Math.min(x2 - x1, y2 - y1) / 4 ? highest : x1, y1, x2, y2];
}

// Each kind tints the picture at once, and adds to the scene's shapes, labels and lines of text.

function addObjects(scene, { objects, truncated, cut }, { depth }) {
  if (truncated) scene.notes.add("The model's limits cut the list short.");
  for (const model of cut) scene.notes.add(`${model} had too many objects, and ran on only some of them.`);
  for (const object of objects) {
    const [x1, y1, x2, y2] = object.box;
    const id = object.id + COLOURS_PER_DEPTH * depth;
    if (object.mask) drawMask(scene.pen, object.mask, id);
    scene.shapes.push({ id, outline: object.corners ?? [[x1, y1], [x2, y1], [x2, y2], [x1, y2]], keypoints: object.keypoints });
    scene.labels.push({ id, text: captionOf(object), box: labelledBox(object) });
    scene.lines.push([captionOf(object), id]);
    for (const answer of object.second) add(scene, answer, { id, depth: depth + 1 });
  }
}

function addClassMap(scene, { shape, values, region, labels }) {
  const tints = new Map([...new Set(values)].filter((id) => id !== 0).map((id) => [id, tintOf(id)]));
  drawGrid(scene.pen, shape, region, (pixels) => values.forEach((id, i) => (pixels[i] = tints.get(id) ?? 0)));
  for (const id of tints.keys()) scene.lines.push([labels[id] ?? `class ${id}`, id]);
}

// Three channels are red, green and blue. Otherwise a value, or a vector's length, picks a colour.
function addDenseMap(scene, { shape, values, region }) {
  const [height, width, channels] = shape;
  const lengthAt = (_, i) => Math.hypot(...values.subarray(i * channels, (i + 1) * channels));
  const shown = channels === 1 || channels === 3 ? values : Float32Array.from({ length: height * width }, lengthAt);
  const finite = shown.filter(Number.isFinite);
  const least = finite.reduce((a, b) => Math.min(a, b), Infinity);
  const most = finite.reduce((a, b) => Math.max(a, b), -Infinity);
  const level = (i) => (Number.isFinite(shown[i]) && most > least ? (shown[i] - least) / (most - least) : 0);
  const colourAt = (i) => (channels === 3 ? [0, 1, 2].map((c) => 255 * level(3 * i + c)) : levelColour(level(i)));
  drawGrid(scene.pen, shape, region, (pixels) => pixels.forEach((_, i) => (pixels[i] = packed(...colourAt(i), 217))));
  scene.lines.push([`values from ${least.toPrecision(4)} to ${most.toPrecision(4)}`, 0]);
}

function addImage({ pen }, { shape, values }) {
  const [height, width, channels] = shape;
  const level = (i, channel) => values[i * channels + (channel % channels)];
  Object.assign(pen.canvas, { width, height });
  drawGrid(pen, shape, [0, 0, width, height], (pixels) =>
    pixels.forEach((_, i) => (pixels[i] = packed(level(i, 0), level(i, 1), level(i, 2), 255))),
  );
}

const KINDS = {
  detect: addObjects,
  detect_text: addObjects,
  segment: addClassMap,
  dense: addDenseMap,
  pose: (scene, { keypoints }, { id }) => scene.shapes.push({ id, keypoints }),
};

// These have no place in the picture. As a second model's, they are at most a part of a caption.
const WHOLE_KINDS = {
  classify: (scene, { classes }) => scene.lines.push(...classes.map(({ label, score, id }) => [scored(label, score), id])),
  read_text: (scene, { text, score }) => scene.lines.push([scored(`“${text}”`, score), 0]),
  embed: (scene, { values }) => scene.lines.push([`an embedding of ${values.length} values`, 0]),
  image: addImage,
  outputs: (scene, { outputs }) =>
    Object.entries(outputs).forEach(([name, { datatype, shape }], i) => scene.lines.push([`${name} ${datatype} [${shape.join(", ")}]`, i])),
};

function add(scene, answer, subject) {
  (KINDS[answer.task] ?? (subject.depth === 0 ? WHOLE_KINDS[answer.task] : null))?.(scene, answer, subject);
}

function drawShape(pen, unit, { id, outline = [], keypoints = [] }) {
  const visible = ([, , score = 1]) => score >= LEAST_VISIBLE_SCORE;
  Object.assign(pen, { strokeStyle: colourOf(id), lineWidth: 2 * unit, lineJoin: "round" });
  pen.beginPath();
  for (const [x, y] of outline) pen.lineTo(x, y);
  pen.closePath();
  for (const ends of keypoints.length === 17 ? LIMBS : []) {
    const [from, to] = ends.map((end) => keypoints[end]);
    if (!visible(from) || !visible(to)) continue;
    pen.moveTo(from[0], from[1]);
    pen.lineTo(to[0], to[1]);
  }
  pen.stroke();
  keypoints.forEach((point, i) => {
    if (!visible(point)) return;
    Object.assign(pen, { fillStyle: colourOf(i + 1), strokeStyle: "#000", lineWidth: unit / 2 });
    pen.beginPath();
    pen.arc(point[0], point[1], 3 * unit, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  });
}

const shared = (begin, end, otherBegin, otherEnd) => Math.max(0, Math.min(end, otherEnd) - Math.max(begin, otherBegin));
const areaOf = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

// Earlier labels get the better places. One with no room at its box is only in the list below.
function drawLabels(pen, unit, labels) {
  const height = 17 * unit;
  const taken = [];
  Object.assign(pen, { font: `${12 * unit}px system-ui, sans-serif`, textBaseline: "middle" });
  for (const { id, text, box: [x1, y1, x2, y2] } of labels) {
    const width = Math.min(pen.measureText(text).width + 8 * unit, pen.canvas.width);
    const inside = ([x, y]) => [Math.max(0, Math.min(x, pen.canvas.width - width)), Math.max(0, Math.min(y, pen.canvas.height - height))];
    const isFree = ([x, y]) => taken.every(([left, top, right]) => x >= right || x + width <= left || Math.abs(y - top) > 0.99 * height);
    const spots = [[x1 - unit, y1 - height], [x1, y1], [x2 - width, y1 - height], [x1 - unit, y2], [x2, y1], [x1 - width, y1], [x1, y2 - height]];
    const hidesNothing = ([x, y]) =>
      labels.every(({ box }) => shared(x, x + width, box[0], box[2]) * shared(y, y + height, box[1], box[3]) <= areaOf(box) / 4);
    const free = spots.map(inside).filter(isFree);
    const spot = free.find(hidesNothing) ?? free[0];
    if (!spot) continue;
    const [left, top] = spot;
    taken.push([left, top, left + width]);
    pen.fillStyle = colourOf(id);
    pen.fillRect(left, top, width, height);
    pen.fillStyle = "#000";
    pen.fillText(text, left + 4 * unit, top + 0.55 * height, width - 8 * unit);
  }
}

// Returns a [text, colour's id] for each thing that was found, and notes on what was left out.
export function draw(pen, answer) {
  const scene = { pen, shapes: [], labels: [], lines: [], notes: new Set() };
  add(scene, answer, { id: 0, depth: 0 });
  const unit = pen.canvas.width / pen.canvas.clientWidth; // Of the screen, in the picture's pixels.
  for (const shape of scene.shapes.reverse()) drawShape(pen, unit, shape); // The best lie on top.
  drawLabels(pen, unit, scene.labels);
  return scene;
}
