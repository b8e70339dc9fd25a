// Each image is sent once per model, with the slider's minimum score, so that filtering needs no request.
const scoreSlider = getElement("score");
const canvas = getElement("canvas");
const hiddenClassNames = new Set();
let models = [];
let currentUpload = null; // { file, image, button, resultsByModel }
let cameraStream = null;
let token = new URLSearchParams(location.hash.slice(1)).get("token") ?? sessionStorage.token ?? "";
history.replaceState(null, "", location.origin + location.pathname);

const getModel = () => models[getElement("model").selectedIndex];
const getResult = () => currentUpload?.resultsByModel.get(getModel());
const getClassColor = (classId) => `hsl(${(108 + classId * 222.5) % 360} 100% 69%)`;
const getDetectionsAboveScore = () => getResult().row.detections.filter(({ score }) => score >= scoreSlider.valueAsNumber);
const getVisibleDetections = () => getDetectionsAboveScore().filter(({ class_name }) => !hiddenClassNames.has(class_name));
const getVisibleClassNames = () => [...new Set(getVisibleDetections().map(({ class_name }) => class_name))];

// An empty `message` hides the previous error.
function showError(message) {
  getElement("error").textContent = message;
  getElement("error").hidden = !message;
}

// Requests

async function sendRequest(path, options) {
  // A header value must be Latin-1, so the token goes as its UTF-8 bytes.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached. Is it still running?");
  });
  getElement("login").hidden = !response.headers.has("WWW-Authenticate");
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.error ?? `The server responded with status ${response.status}.`);
  return { body, milliseconds: response.headers.get("Server-Timing")?.split("=")[1] };
}

async function loadModels() {
  try {
    ({ models } = (await sendRequest("v1/models")).body);
  } catch (error) {
    const isFirstLogin = !token && !getElement("login").hidden;
    showError(isFirstLogin ? "" : error.message);
    getElement("token").focus();
    return;
  }
  sessionStorage.token = token;
  showError("");
  getElement("workbench").hidden = false;
  getElement("model").replaceChildren(...models.map(({ name }) => new Option(name)));
  handleModelChange();
}

// Stores the selected model's result in `upload`, unless it is already there.
async function detectObjects(upload) {
  const model = getModel();
  if (upload.resultsByModel.has(model)) return;
  const maxBytes = Number(getElement("files").dataset.maxBytes);
  if (upload.file.size > maxBytes) throw new Error(`${upload.file.name}: is over the limit of ${maxBytes / 2 ** 20} MiB`);
  const form = new FormData();
  form.append("image", upload.file);
  const query = new URLSearchParams({ model: model.name, score: scoreSlider.min });
  const { body, milliseconds } = await sendRequest(`v1/detect?${query}`, { method: "POST", body: form });
  upload.resultsByModel.set(model, { row: body, milliseconds });
  const url = URL.createObjectURL(upload.file);
  upload.image ??= await loadImage(url);
  URL.revokeObjectURL(url);
}

// Selecting a model and an image

function handleModelChange() {
  scoreSlider.value = getModel().score;
  hiddenClassNames.clear();
  if (currentUpload && !cameraStream) showUpload(currentUpload);
  else render();
}

async function showUpload(upload) {
  currentUpload = upload;
  showError("");
  for (const button of getElement("strip").children) button.ariaPressed = button === upload.button;
  getElement("results").hidden = true;
  getElement("status").hidden = false;
  getElement("status").textContent = "Detecting…";
  try {
    await detectObjects(upload);
  } catch (error) {
    if (currentUpload === upload) showError(error.message);
  }
  if (currentUpload === upload) render();
}

function addFiles(files) {
  if (!files.length || !models.length) return;
  stopCamera();
  const uploads = [...files].map(createUpload);
  const strip = getElement("strip");
  strip.append(...uploads.map(({ button }) => button));
  strip.hidden = strip.children.length < 2;
  showUpload(uploads[0]);
}

function createUpload(file) {
  const upload = { file, resultsByModel: new Map(), button: createElement("button", {}, file.name) };
  upload.button.onclick = () => {
    stopCamera();
    showUpload(upload);
  };
  return upload;
}

// Rendering

function render() {
  getElement("score-value").value = scoreSlider.valueAsNumber.toFixed(2);
  const result = getResult();
  for (const id of ["canvas", "results", "status", "classes"]) getElement(id).hidden = !result;
  getElement("hint").hidden = Boolean(result);
  if (!result) return;
  const detectionCount = getVisibleDetections().length;
  const countText = `${detectionCount || "No"} object${detectionCount === 1 ? "" : "s"}`;
  const warning = currentUpload.image ? "" : ". This browser cannot display the image format.";
  getElement("status").textContent = `${currentUpload.file.name}: ${countText}, in ${Math.round(result.milliseconds)} ms${warning}`;
  canvas.ariaLabel = `${countText}: ${getVisibleClassNames().join(", ")}`;
  getElement("curl").textContent = formatCurlCommand();
  renderClassFilters();
  const { width, height } = result.row;
  const scale = Math.min(getElement("stage").clientWidth / width, (0.72 * innerHeight) / height);
  canvas.style.width = `${scale * width}px`;
  drawResult(canvas, scale * devicePixelRatio, devicePixelRatio);
}

// Existing elements are reused, so that the keyboard focus survives each camera frame.
function renderClassFilters() {
  const detectionsByClassId = Map.groupBy(getDetectionsAboveScore(), ({ class_id }) => class_id);
  const container = getElement("classes");
  const filters = getModel().classes.flatMap((name, classId) => {
    if (!detectionsByClassId.has(classId) && !hiddenClassNames.has(name)) return [];
    const filter = [...container.children].find(({ title }) => title === name) ?? createClassFilter(name, classId);
    filter.firstChild.checked = !hiddenClassNames.has(name);
    filter.lastChild.data = ` ${name} (${detectionsByClassId.get(classId)?.length ?? 0})`;
    return [filter];
  });
  for (const filter of [...container.children]) if (!filters.includes(filter)) filter.remove();
  container.append(...filters.filter((filter) => !filter.isConnected));
}

function createClassFilter(name, classId) {
  const checkbox = createElement("input", { type: "checkbox" });
  checkbox.onchange = () => {
    if (hiddenClassNames.has(name)) hiddenClassNames.delete(name);
    else hiddenClassNames.add(name);
    render();
  };
  return createElement("label", { title: name, style: `background: ${getClassColor(classId)}` }, checkbox, "");
}

// `scale` is the size of an image pixel on `targetCanvas`, and `unit` that of a CSS pixel.
function drawResult(targetCanvas, scale, unit) {
  const { width, height } = getResult().row;
  targetCanvas.width = Math.ceil(width * scale);
  targetCanvas.height = Math.ceil(height * scale);
  const context = targetCanvas.getContext("2d");
  context.fillStyle = currentUpload.image ? "#fff" : "#555";
  context.fillRect(0, 0, targetCanvas.width, targetCanvas.height);
  context.imageSmoothingQuality = "high";
  if (currentUpload.image) context.drawImage(currentUpload.image, 0, 0, targetCanvas.width, targetCanvas.height);
  const annotations = getVisibleDetections().map((detection) => ({
    box: detection.box.map((coordinate) => coordinate * scale),
    color: getClassColor(detection.class_id),
    text: `${detection.class_name} ${detection.score.toFixed(2)}`,
  }));
  for (const { box, color } of annotations.toReversed()) drawBox(context, box, color, unit);
  const drawnLabels = [];
  for (const { box, color, text } of annotations) drawLabel(context, text, box[0], box[1], color, unit, drawnLabels);
}

function formatCurlCommand() {
  const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const { name: modelName, classes } = getModel();
  const query = new URLSearchParams({ model: modelName, score: scoreSlider.value });
  if (hiddenClassNames.size) {
    const visibleNames = getVisibleClassNames();
    const selectedNames = visibleNames.length ? visibleNames : classes.filter((name) => !hiddenClassNames.has(name));
    // The server splits the list at commas, so a name that contains one is replaced by its class id.
    query.set("only", selectedNames.map((name) => (name.includes(",") ? classes.indexOf(name) : name)));
  }
  const fileName = currentUpload.file.name;
  const curlFileName = /^[\w.-]+$/.test(fileName) ? fileName : `"${fileName.replace(/["\\]/g, "\\$&")}"`;
  const header = token ? ' -H "Authorization: Bearer $YOLO3_TOKEN"' : "";
  const url = new URL(`v1/detect?${query}`, location).href;
  return `curl${header} -F ${quoteForShell(`image=@${curlFileName}`)} ${quoteForShell(url)}`;
}

// Downloads

function downloadBlob(blob, suffix) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: currentUpload.file.name.replace(/\.[^.]*$/, "") + suffix }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function downloadJson() {
  const row = { ...getResult().row, detections: getVisibleDetections() };
  downloadBlob(new Blob([JSON.stringify(row)]), ".json");
}

function downloadAnnotatedImage() {
  const fullSizeCanvas = createElement("canvas", {});
  drawResult(fullSizeCanvas, 1, Math.max(1, getResult().row.width / 800));
  fullSizeCanvas.toBlob((blob) => downloadBlob(blob, "-boxes.jpg"), "image/jpeg", 0.92);
}

// The camera

async function runCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(error.name === "NotAllowedError" ? "Permission to use the camera was denied." : "No camera is available.");
  });
  stopCamera();
  cameraStream = stream;
  showError("");
  getElement("camera").textContent = "Stop the camera";
  const video = createElement("video", { srcObject: stream, muted: true, playsInline: true });
  await video.play();
  while (cameraStream === stream) {
    const upload = await captureFrame(video);
    await detectObjects(upload);
    if (cameraStream === stream && upload.resultsByModel.has(getModel())) {
      currentUpload = upload;
      render();
    }
  }
}

async function captureFrame(video) {
  const frame = createElement("canvas", { width: video.videoWidth, height: video.videoHeight });
  frame.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => frame.toBlob(resolve, "image/jpeg", 0.9));
  return { file: new File([blob], "camera.jpg"), image: frame, resultsByModel: new Map() };
}

function stopCamera() {
  cameraStream?.getTracks().forEach((track) => track.stop());
  cameraStream = null;
  getElement("camera").textContent = "Use the camera";
}

async function toggleCamera() {
  if (cameraStream) {
    stopCamera();
    return;
  }
  try {
    await runCamera();
  } catch (error) {
    stopCamera();
    showError(error.message);
  }
}

// Event handlers

getElement("login").onsubmit = (event) => {
  event.preventDefault();
  token = getElement("token").value.trim();
  loadModels();
};
getElement("choose").onclick = () => getElement("files").click();
getElement("files").onchange = ({ target }) => {
  addFiles(target.files);
  target.value = ""; // Choosing the same file again must fire another event.
};
getElement("camera").onclick = toggleCamera;
getElement("model").onchange = handleModelChange;
scoreSlider.oninput = render;
window.onresize = render;
getElement("save-json").onclick = downloadJson;
getElement("save-image").onclick = downloadAnnotatedImage;
getElement("copy").onclick = () => {
  getSelection().selectAllChildren(getElement("curl"));
  document.execCommand("copy"); // navigator.clipboard needs HTTPS.
};
document.onpaste = (event) => addFiles(event.clipboardData.files);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  addFiles(event.dataTransfer.files);
};
loadModels();
