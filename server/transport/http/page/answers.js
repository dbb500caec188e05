// Reads a reply's tensors as an answer for each of its frames. An answer is { task, ...its parts }.
const ARRAYS = { FP32: Float32Array, INT32: Int32Array, UINT8: Uint8Array, BOOL: Uint8Array };

function readStrings(buffer) {
  const strings = [];
  for (let at = 0; at < buffer.byteLength; ) {
    const size = new DataView(buffer).getUint32(at, true);
    strings.push(new TextDecoder().decode(buffer.slice(at + 4, (at += 4 + size))));
  }
  return strings;
}

// From Triton's binary form. Types that only a network's own outputs have are left as bytes.
export function readReply(body, headerBytes) {
  const reply = JSON.parse(new TextDecoder().decode(body.slice(0, headerBytes)));
  const outputs = new Map();
  let at = headerBytes;
  for (const { name, datatype, shape, parameters } of reply.outputs) {
    const bytes = body.slice(at, (at += parameters.binary_data_size));
    const data = datatype === "BYTES" ? readStrings(bytes) : new (ARRAYS[datatype] ?? Uint8Array)(bytes);
    outputs.set(name, { datatype, shape, data });
  }
  return { outputs, parameters: new Map(Object.entries(reply.parameters)) };
}

// One of `count` equal parts of an output.
function share({ data }, index, count) {
  const size = data.length / count;
  const [begin, end] = [index * size, (index + 1) * size];
  return data.subarray?.(begin, end) ?? data.slice(begin, end);
}

function points(output, index, count) {
  if (!output) return undefined;
  const [values, width] = [share(output, index, count), output.shape.at(-1)];
  return Array.from({ length: values.length / width }, (_, i) => values.subarray(i * width, (i + 1) * width));
}

// The maps of objects are padded to one size.
function unpadded(map, rank, sizes, index, count) {
  const padded = share(map, index, count);
  const [height, width, channels = 1] = map.shape.slice(-rank);
  if (!sizes) return { shape: [height, width, channels], values: padded };
  const [rows, columns] = share(sizes, index, count);
  const values = new padded.constructor(rows * columns * channels);
  for (let row = 0; row < rows; ++row) {
    values.set(padded.subarray(row * width * channels, (row * width + columns) * channels), row * columns * channels);
  }
  return { shape: [rows, columns, channels], values };
}

function partOf({ outputs, parameters }, prefix) {
  const under = (map) =>
    new Map([...map].filter(([name]) => name.startsWith(prefix)).map(([name, value]) => [name.slice(prefix.length), value]));
  return { outputs: under(outputs), parameters: under(parameters) };
}

function readObjects(reply, frames) {
  const { labels, scores, classes, boxes, keypoints, corners, masks, mask_sizes, mask_regions, counts, truncated } =
    Object.fromEntries(reply.outputs);
  const count = labels.data.length;
  const all = labels.data.map((label, i) => ({
    label,
    id: classes.data[i],
    score: scores.data[i],
    box: share(boxes, i, count),
    keypoints: points(keypoints, i, count),
    corners: points(corners, i, count),
    mask: masks && { counts: masks.data[i], size: share(mask_sizes, i, count), region: share(mask_regions, i, count) },
    second: [],
  }));
  const cuts = [];
  for (const name of reply.outputs.keys()) {
    const model = name.match(/^then\/([^/]+)\/objects$/)?.[1];
    if (model === undefined) continue;
    const part = partOf(reply, `then/${model}/`);
    const objects = part.outputs.get("objects").data;
    cuts.push([model, part.outputs.get("cut").data]);
    if (objects.length === 0) continue;
    readAnswers(part, objects.length).forEach((answer, i) => all[objects[i]].second.push(answer));
  }
  return Array.from({ length: frames }, (_, frame) => ({
    objects: all.splice(0, counts.data[frame]),
    truncated: truncated.data[frame] !== 0,
    cut: cuts.filter(([, flags]) => flags[frame]).map(([model]) => model),
  }));
}

// Makes a reader of all frames from one of a single frame.
const eachFrame = (read) => (reply, frames) => {
  const outputs = Object.fromEntries(reply.outputs);
  return Array.from({ length: frames }, (_, i) => read(outputs, (output) => share(output, i, frames), i, frames));
};

const READERS = {
  detect: readObjects,
  detect_text: readObjects,
  classify: eachFrame(({ labels, classes, scores }, own) => ({
    classes: own(labels).map((label, i) => ({ label, id: own(classes)[i], score: own(scores)[i] })),
  })),
  segment: eachFrame(({ class_map, map_sizes, region, labels }, own, i, frames) => ({
    ...unpadded(class_map, 2, map_sizes, i, frames),
    region: own(region),
    labels: labels?.data ?? [],
  })),
  dense: eachFrame(({ values, map_sizes, region }, own, i, frames) => ({
    ...unpadded(values, 3, map_sizes, i, frames),
    region: own(region),
  })),
  image: eachFrame(({ image, map_sizes }, _, i, frames) => unpadded(image, 3, map_sizes, i, frames)),
  read_text: eachFrame(({ text, scores }, own) => ({ text: own(text)[0], score: own(scores)[0] })),
  embed: eachFrame(({ embedding }, own) => ({ values: own(embedding) })),
  pose: eachFrame(({ keypoints }, _, i, frames) => ({ keypoints: points(keypoints, i, frames) })),
  outputs: eachFrame((outputs) => ({ outputs })),
};

export function readAnswers(reply, frames) {
  const task = reply.parameters.get("task");
  return READERS[task](reply, frames).map((answer) => ({ task, ...answer }));
}

// COCO's compressed counts. Each character holds five bits of a signed number and a bit for "more".
export function runsOf(counts) {
  const runs = [];
  for (let at = 0; at < counts.length; ) {
    let [run, scale, code] = [0, 1, 0];
    do {
      code = counts.charCodeAt(at++) - 48;
      run += (code & 31) * scale;
      scale *= 32;
    } while (code & 32);
    if (code & 16) run -= scale;
    runs.push(runs.length > 2 ? run + runs.at(-2) : run);
  }
  return runs;
}
