// Names and labels are other people's text, so they only ever go into textContent or onto a canvas.
import { readAnswers, readReply } from "./answers.js";
import { colourOf, draw } from "./drawing.js";

const $ = (id) => document.getElementById(id);
const STAGES = ["queue", "decode", "prepare", "upload", "compute", "download", "total"];
const MOST_LINES = 60;
const state = { model: null, picture: null, camera: null, busy: false, stale: false, listed: "" };

function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function report(error) {
  $("problem").hidden = !error;
  $("problem").textContent = error?.message ?? "";
}

// The server

async function call(path, options = {}) {
  const headers = { ...options.headers };
  if ($("token").value) headers.Authorization = `Bearer ${$("token").value}`;
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) $("login").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const pathOf = (model) => `v2/models/${encodeURIComponent(model.name)}/versions/${model.version}`;

async function infer(model, file, parameters) {
  const frame = { name: "frame", datatype: "UINT8", shape: [file.size] };
  const header = new Blob([
    JSON.stringify({
      inputs: [{ ...frame, parameters: { binary_data_size: file.size } }],
      parameters: { ...parameters, timing: true, binary_data_output: true },
    }),
  ]);
  const response = await call(`${pathOf(model)}/infer`, {
    method: "POST",
    headers: { "Inference-Header-Content-Length": header.size },
    body: new Blob([header, file]),
  });
  return readReply(await response.arrayBuffer(), Number(response.headers.get("Inference-Header-Content-Length")));
}

// The page

function show(bitmap, reply) {
  Object.assign($("canvas"), { width: bitmap.width, height: bitmap.height, hidden: false });
  $("hint").hidden = true;
  const pen = $("canvas").getContext("2d");
  pen.drawImage(bitmap, 0, 0);
  const { lines = [], notes = new Set() } = reply ? draw(pen, readAnswers(reply, 1)[0]) : {};
  if (lines.length > MOST_LINES) notes.add(`The list shows ${MOST_LINES} of ${lines.length}.`);
  Object.assign($("notes"), { textContent: [...notes].join(" "), hidden: notes.size === 0 });
  $("found").replaceChildren(
    ...lines.slice(0, MOST_LINES).map(([text, id]) => {
      const chip = element("li", text);
      chip.style.background = colourOf(id);
      return chip;
    }),
  );
  $("times").replaceChildren(
    ...(reply ? STAGES : []).map((stage) => {
      const pair = element("div", "");
      pair.append(element("dt", stage), element("dd", `${(reply.parameters.get(`${stage}_us`) / 1000).toFixed(2)} ms`));
      return pair;
    }),
  );
}

const detects = (model) => ["detect", "detect_text"].includes(model?.task);

// Until the slider is moved, the model's own threshold holds.
const parametersOf = (model) =>
  detects(model) && $("threshold-value").value ? { score_threshold: Number($("threshold").value) } : {};

function showCode() {
  const { model } = state;
  $("threshold-label").hidden = !detects(model);
  $("code").hidden = !model;
  if (!model) return;
  const query = new URLSearchParams(parametersOf(model)).toString();
  const version = model.hasOtherVersions ? `/versions/${model.version}` : "";
  const url = new URL(`v1/models/${encodeURIComponent(model.name)}${version}${query && `?${query}`}`, location).href;
  const [header, headers] = $("token").value
    ? [' -H "Authorization: Bearer $TOKEN"', ', headers={"Authorization": f"Bearer {token}"}']
    : ["", ""];
  const safe = url.replaceAll("'", "%27");
  $("curl").textContent = `curl${header} --data-binary @photo.jpg '${safe}'`;
  $("python").textContent =
    `import requests\n\nwith open("photo.jpg", "rb") as photo:\n` +
    `    print(requests.post("${safe}", photo.read()${headers}).json())`;
}

async function grab(video) {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
}

// One request is out at a time. What changes meanwhile is taken up by the next.
async function run() {
  showCode();
  state.stale = true;
  if (state.busy) return;
  state.busy = true;
  while (state.stale || state.camera) {
    state.stale = false;
    let bitmap;
    try {
      if (state.camera) {
        await new Promise(requestAnimationFrame);
        if (state.camera) state.picture = await grab(state.camera);
      }
      const { model, picture } = state;
      if (!picture) break;
      bitmap = await createImageBitmap(picture).catch(() => {
        throw new Error("This browser cannot show that file as a picture.");
      });
      show(bitmap, model && (await infer(model, picture, parametersOf(model))));
      report(null);
    } catch (error) {
      if (bitmap) show(bitmap);
      report(error);
      stopCamera();
    }
    bitmap?.close();
  }
  state.busy = false;
}

function stopCamera() {
  state.camera?.srcObject.getTracks().forEach((track) => track.stop());
  state.camera = null;
  $("webcam").textContent = "Start the webcam";
}

async function toggleCamera() {
  if (state.camera) return stopCamera();
  if (!navigator.mediaDevices) throw new Error("A browser lends its webcam only to a page on HTTPS or localhost.");
  const srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  const video = element("video", "", { srcObject, muted: true, playsInline: true });
  await video.play();
  state.camera = video;
  $("webcam").textContent = "Stop the webcam";
  run();
}

function usePicture(file) {
  if (!file) return;
  stopCamera();
  state.picture = file;
  run();
}

function showModels(models) {
  const usable = models.filter((model) => model.task);
  for (const model of usable) model.hasOtherVersions = usable.some((other) => other !== model && other.name === model.name);
  const same = (model) => model.name === state.model?.name && model.version === state.model.version;
  state.model = usable.find(same) ?? usable.find((model) => model.task === "detect") ?? usable[0] ?? null;
  $("models").replaceChildren(
    ...models.map((model) => {
      const button = element("button", model.name, { disabled: !usable.includes(model) });
      button.setAttribute("aria-pressed", model === state.model);
      const kind = model.state === "READY" ? (model.task ?? "tensors only") : "unavailable";
      button.append(element("small", `${kind} · version ${model.version}`));
      if (model.reason) button.append(element("small", model.reason, { className: "failed" }));
      button.onclick = () => {
        state.model = model;
        showModels(models);
      };
      const item = element("li", "");
      item.append(button);
      return item;
    }),
  );
  if (models.length === 0) $("models").append(element("li", "The server has no models."));
  run();
}

async function listModels() {
  const listed = await (await call("v2/repository/index", { method: "POST" })).text();
  if (listed === state.listed) return;
  const models = JSON.parse(listed);
  for (const model of models.filter(({ state }) => state === "READY")) {
    const config = await (await call(`${pathOf(model)}/config`)).json();
    model.task = config.parameters.task?.string_value;
  }
  state.listed = listed;
  report(null);
  showModels(models);
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => usePicture($("file").files[0]);
$("webcam").onclick = () => toggleCamera().catch(report);
$("threshold").oninput = () => {
  $("threshold-value").value = Number($("threshold").value).toFixed(2);
  run();
};
$("login").onsubmit = (event) => {
  event.preventDefault();
  listModels().catch(report);
};
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    $("stage").classList.toggle("dropping", type === "dragover");
    if (type === "drop") usePicture(event.dataTransfer.files[0]);
  });
}
listModels().catch(report);
// Not while a token is awaited, since each refusal is logged.
setInterval(() => (state.listed || $("login").hidden) && listModels().catch(report), 3000);
