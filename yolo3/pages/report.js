// Draws the evaluation report from the data that yolo3/evaluation/report.py embeds in the page:
//
//   classes      the class names. Every class id below is an index into them
//   pictures     for each image, its `name`, its `size` as [width, height], and a relative `link`
//   thumbnails   base64 WebP by image index, for images that have errors
//   models       one or two, each with:
//     knows      the ids of its classes
//     figures    its overall metrics and curves; `classes` has the same by class id
//     costs      the VOC AP that each kind of error costs
//     pictures   for each image, its `labels`, its `detections` that pass the threshold, the indices of the
//                labels that are `found`, and its `errors` as [kind, label index, detection]
//     suspects   the label issues, as [image index, kind, label index, detection, location]
//
// A box is [x1, y1, x2, y2, class id, value]. The value is a detection's score in thousandths, and for a label
// 0 if it is an ignore region. A detection is given by its index, or by its box if it is below the threshold.
const { classes: classNames, models, pictures: images, thumbnails } = JSON.parse(getElement("data").textContent);

const ERROR_TITLES = ["Missed", "Wrong class", "Badly placed", "Duplicate", "Background"]; // by `ErrorKind`
const ISSUE_TITLES = { missing: "Missing", wrong_class: "Wrong class", badly_placed: "Badly placed" };
const METRIC_KEYS = { AP: "ap", AP50: "ap50", AP75: "ap75", "VOC AP": "voc_ap", Precision: "precision", Recall: "recall", F1: "f1" };
const COUNT_KEYS = { Labels: "boxes", TP: "true_positives", FP: "false_positives", FN: "misses" };
const LABEL_COLOR = "#3dff8b";
const IGNORED_LABEL_COLOR = "#aaa";
const DETECTION_COLOR = "#ff5ce1";
const MATCH_IOU = 0.5;
const PAGE_SIZE = 12; // cards
const CARD_WIDTH = 480;
const CARD_HEIGHT = 360;

const getClassId = (box) => box[4];
const getValue = (box) => box[5];
const getClassName = (box) => classNames[getClassId(box)];
const formatPercent = (fraction) => (fraction == null ? "–" : (100 * fraction).toFixed(1));
const formatScore = (detection) => (getValue(detection) / 1000).toFixed(getValue(detection) < 10 ? 3 : 2);
const formatDetection = (detection) => `${getClassName(detection)} ${formatScore(detection)}`;

const usedClassIds = [...new Set(models.flatMap((model) => Object.keys(model.classes)))].map(Number).sort((a, b) => a - b);

function createClassOptions() {
  return [new Option("All classes", ""), ...usedClassIds.map((classId) => new Option(classNames[classId], classId))];
}

// Returns an element in each model's color, with the children that `getChildren(model)` returns.
function createModelElements(tag, getChildren) {
  return models.map((model, index) => createElement(tag, { className: `model-${index}` }, ...getChildren(model)));
}

function computeIou(a, b) {
  const getOverlap = (axis) => Math.max(0, Math.min(a[axis + 2], b[axis + 2]) - Math.max(a[axis], b[axis]));
  const getArea = (box) => (box[2] - box[0]) * (box[3] - box[1]);
  const intersection = getOverlap(0) * getOverlap(1);
  return intersection / (getArea(a) + getArea(b) - intersection);
}

// Metrics

function showMetrics() {
  for (const [title, key] of Object.entries(METRIC_KEYS)) {
    const values = createModelElements("b", (model) => [formatPercent(model.figures[key])]);
    getElement("metrics").append(createElement("div", {}, createElement("span", { className: "muted" }, title), ...values));
  }
  const thresholds = models.map((model) => model.figures.threshold).join(" and ");
  const haveDifferentLabels = new Set(models.map((model) => model.figures.boxes)).size > 1;
  getElement("thresholds").textContent =
    `Precision, recall, counts and errors are at IoU 0.5, with a score threshold of ${thresholds}.` +
    (haveDifferentLabels ? " The models have different classes, so compare them class by class." : "");
}

function showErrorCosts() {
  const maxCost = Math.max(0.01, ...models.flatMap((model) => model.costs));
  const createBar = (cost) => [createElement("i", { style: `width: ${(75 * cost) / maxCost}%` }), formatPercent(cost)];
  for (const [kind, title] of ERROR_TITLES.entries()) {
    const bars = createElement("div", {}, ...createModelElements("div", (model) => createBar(model.costs[kind])));
    getElement("costs").append(createElement("div", { className: "cost" }, title, bars));
  }
}

function showClassTable() {
  const table = getElement("classes-table");
  const titles = ["Class", ...Object.keys(METRIC_KEYS), ...Object.keys(COUNT_KEYS)];
  table.createTHead().insertRow().append(...titles.map((title) => createElement("th", {}, title)));
  const body = table.createTBody();
  for (const classId of usedClassIds) {
    const createCell = (key, format) =>
      createElement("td", {}, ...createModelElements("div", (model) => [format(model.classes[classId]?.[key])]));
    body.insertRow().append(
      createElement("th", { scope: "row", title: classNames[classId] }, classNames[classId]),
      ...Object.values(METRIC_KEYS).map((key) => createCell(key, formatPercent)),
      ...Object.values(COUNT_KEYS).map((key) => createCell(key, (count) => count ?? "–")),
    );
  }
}

// Charts

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Both axes run from 0 to 1. `curves` has, for each model, nothing or its `points` and a `marker` at its threshold.
function createChart(xTitle, yTitle, curves) {
  const toViewBox = ([x, y]) => [42 + 268 * x, 190 - 180 * y];
  const children = [0, 0.25, 0.5, 0.75, 1].flatMap((tick) => {
    const [x, y] = toViewBox([tick, tick]);
    return [
      createSvgElement("line", { x1: x, x2: x, y1: 10, y2: 190 }),
      createSvgElement("line", { x1: 42, x2: 310, y1: y, y2: y }),
      createSvgElement("text", { x, y: 204, "text-anchor": "middle" }, tick),
      createSvgElement("text", { x: 38, y: y + 4, "text-anchor": "end" }, tick),
    ];
  });
  children.push(createSvgElement("text", { x: 176, y: 220, "text-anchor": "middle" }, xTitle));
  children.push(createSvgElement("text", { transform: "translate(9 100) rotate(-90)", "text-anchor": "middle" }, yTitle));
  for (const [modelIndex, curve] of curves.entries()) {
    if (!curve) continue;
    const [cx, cy] = toViewBox(curve.marker);
    const line = createSvgElement("polyline", { points: curve.points.map(toViewBox).join(" ") });
    const marker = createSvgElement("circle", { cx, cy, r: 4 });
    children.push(createSvgElement("g", { class: `model-${modelIndex}` }, line, marker));
  }
  const attributes = { class: "chart", viewBox: "0 0 320 225", role: "img", "aria-label": `${yTitle} against ${xTitle}` };
  return createSvgElement("svg", attributes, ...children);
}

function showCurves() {
  const classId = getElement("curve-class").value;
  const metricsByModel = models.map((model) => (classId ? model.classes[classId] : model.figures));
  const precisionCurves = metricsByModel.map((metrics) => metrics && {
    points: metrics.precisions.map((precision, index) => [index / 100, precision]),
    marker: [metrics.recall, metrics.precision],
  });
  const f1Curves = metricsByModel.map((metrics, modelIndex) => metrics && {
    points: metrics.f1s.map((f1, index) => [(index + 1) / 100, f1]),
    marker: [models[modelIndex].figures.threshold, metrics.f1],
  });
  getElement("precision-chart").replaceChildren(createChart("Recall", "Precision", precisionCurves));
  getElement("f1-chart").replaceChildren(createChart("Threshold", "F1", f1Curves));
}

// Gallery items. An item is what one card shows: a label, a detection or both, with a `kind` and a `caption`.

function createItem(model, imageIndex, kind, labelIndex, detectionReference) {
  const { labels, detections } = model.pictures[imageIndex];
  const detection = Array.isArray(detectionReference) ? detectionReference : detections[detectionReference];
  return { model, imageIndex, kind, label: labels[labelIndex], detection };
}

function describeMiss(label, detection) {
  if (!detection) return `${getClassName(label)}, which scored under 0.005`;
  const text = `${getClassName(label)}, which scored only ${formatScore(detection)}`;
  if (getClassId(label) !== getClassId(detection)) return `${text}, as ${getClassName(detection)}`;
  return computeIou(label, detection) < MATCH_IOU ? `${text}, badly placed` : text;
}

function describeError({ kind, label, detection }) {
  if (kind === "Missed") return describeMiss(label, detection);
  if (kind === "Wrong class") return `${getClassName(label)} detected as ${formatDetection(detection)}`;
  return formatDetection(detection);
}

// A false positive is more severe with a higher score, and a miss with a lower one.
function getSeverity({ kind, detection }) {
  const score = detection ? getValue(detection) : 0;
  return kind === "Missed" ? 500 - score : score;
}

function listErrors(model) {
  const items = model.pictures.flatMap(({ errors }, imageIndex) =>
    errors.map(([kind, labelIndex, detection]) => createItem(model, imageIndex, ERROR_TITLES[kind], labelIndex, detection)));
  for (const item of items) item.caption = describeError(item);
  return items.sort((a, b) => getSeverity(b) - getSeverity(a));
}

function formatLocation({ file, line, record }) {
  return file ? [file, line && `line ${line}`, record].filter(Boolean).join(", ") : "The image has no label file";
}

function listLabelIssues(model) {
  return model.suspects.map(([imageIndex, kind, labelIndex, detection, location]) => {
    const item = createItem(model, imageIndex, ISSUE_TITLES[kind], labelIndex, detection);
    const prefix = kind === "wrong_class" ? `labeled ${getClassName(item.label)}; ` : "";
    item.caption = `${prefix}the model detects ${formatDetection(item.detection)}`;
    item.location = formatLocation(location);
    return item;
  });
}

// Returns the errors that `model` makes and the other model does not.
function listDifferences(model) {
  const otherModel = models.find((candidate) => candidate !== model);
  const falseNegatives = model.pictures.flatMap(({ labels, found: detectedIndices }, imageIndex) => {
    const otherImage = otherModel.pictures[imageIndex];
    const detectedByOther = new Set(otherImage.found.map((labelIndex) => String(otherImage.labels[labelIndex])));
    return labels
      .filter((label, labelIndex) => detectedByOther.has(String(label)) && !detectedIndices.includes(labelIndex))
      .map((label) => {
        const caption = `${getClassName(label)}, which ${otherModel.name} detects`;
        return { model, imageIndex, label, kind: "False negative", caption };
      });
  });
  const otherClassIds = new Set(otherModel.knows);
  const isDetectedByOther = ({ imageIndex, detection }) => otherModel.pictures[imageIndex].detections.some(
    (box) => getClassId(box) === getClassId(detection) && computeIou(box, detection) >= MATCH_IOU,
  );
  const falsePositives = listErrors(model)
    .filter((item) => item.kind !== "Missed" && otherClassIds.has(getClassId(item.detection)) && !isDetectedByOther(item))
    .map((item) => ({ ...item, kind: "False positive" }));
  return [...falseNegatives, ...falsePositives];
}

// Drawing

// Calls `onLoad` with the thumbnail, which may be small or absent, and again with the original if its link works.
async function loadImageVersions(imageIndex, onLoad) {
  const { link, size: [width, height] } = images[imageIndex];
  const thumbnail = thumbnails[imageIndex];
  onLoad(thumbnail && (await loadImage(`data:image/webp;base64,${thumbnail}`)));
  const original = link && (await loadImage(link));
  if (original?.naturalWidth === width && original.naturalHeight === height) onLoad(original);
}

// `crop` is the region of the image that fills the canvas, and `pixelRatio` the canvas pixels per screen pixel.
function drawItem(canvas, item, image, { crop, pixelRatio, showAllDetections }) {
  const context = canvas.getContext("2d");
  const scale = canvas.width / crop.width;
  const toCanvas = (box) => box.slice(0, 4).map((edge, index) => (edge - (index % 2 ? crop.top : crop.left)) * scale);
  const [x1, y1, x2, y2] = toCanvas([0, 0, ...images[item.imageIndex].size]);
  context.fillStyle = "#14171f";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  if (image) context.drawImage(image, x1, y1, x2 - x1, y2 - y1);

  const { labels, detections } = item.model.pictures[item.imageIndex];
  context.globalAlpha = showAllDetections ? 0.8 : 0.55;
  for (const label of labels) {
    drawBox(context, toCanvas(label), getValue(label) ? LABEL_COLOR : IGNORED_LABEL_COLOR, pixelRatio, { width: 1 });
  }
  if (showAllDetections) {
    for (const detection of detections) drawBox(context, toCanvas(detection), DETECTION_COLOR, pixelRatio, { width: 1, dashed: true });
  }

  context.globalAlpha = 1;
  if (item.label) drawBox(context, toCanvas(item.label), LABEL_COLOR, pixelRatio, { width: 3 });
  if (item.detection) {
    const box = toCanvas(item.detection);
    drawBox(context, box, DETECTION_COLOR, pixelRatio, { width: 3, dashed: true });
    drawLabel(context, formatDetection(item.detection), box[0], box[3] + 18 * pixelRatio, DETECTION_COLOR, pixelRatio);
  }
  if (item.label) {
    const [left, top] = toCanvas(item.label);
    drawLabel(context, getClassName(item.label), left, top, LABEL_COLOR, pixelRatio);
  }
}

// Returns a region with a card's aspect ratio around the item's boxes, at most four times enlarged.
function chooseCrop(item) {
  const aspect = CARD_HEIGHT / CARD_WIDTH;
  const boxes = [item.label, item.detection].filter(Boolean);
  const [x1, y1] = [0, 1].map((edge) => Math.min(...boxes.map((box) => box[edge])));
  const [x2, y2] = [2, 3].map((edge) => Math.max(...boxes.map((box) => box[edge])));
  const [imageWidth, imageHeight] = images[item.imageIndex].size;
  const fullWidth = Math.max(imageWidth, imageHeight / aspect);
  const width = Math.min(fullWidth, Math.max(1.6 * (x2 - x1), (1.6 * (y2 - y1)) / aspect, fullWidth / 4));
  const getStart = (center, length, imageLength) =>
    length > imageLength ? (imageLength - length) / 2 : Math.min(Math.max(center - length / 2, 0), imageLength - length);
  return { left: getStart((x1 + x2) / 2, width, imageWidth), top: getStart((y1 + y2) / 2, aspect * width, imageHeight), width };
}

function openViewer(item) {
  const { name, size: [width, height] } = images[item.imageIndex];
  const scale = Math.min(Math.min(990, 0.96 * innerWidth - 34) / width, (0.7 * innerHeight) / height) * devicePixelRatio;
  const canvas = createElement("canvas", { width: Math.ceil(width * scale), height: Math.ceil(height * scale), role: "img", ariaLabel: name });
  canvas.style.width = `${canvas.width / devicePixelRatio}px`;
  getElement("viewer").querySelector("canvas").replaceWith(canvas);
  getElement("viewer-title").textContent = `${item.kind}: ${item.caption}`;
  getElement("viewer-text").textContent = [name, item.location].filter(Boolean).join(" · ");
  getElement("viewer").showModal();
  const options = { crop: { left: 0, top: 0, width }, pixelRatio: devicePixelRatio, showAllDetections: true };
  loadImageVersions(item.imageIndex, (image) => drawItem(canvas, item, image, options));
}

function createCard(item) {
  const canvas = createElement("canvas", { width: CARD_WIDTH, height: CARD_HEIGHT });
  const options = { crop: chooseCrop(item), pixelRatio: 1.8, showAllDetections: false };
  loadImageVersions(item.imageIndex, (image) => drawItem(canvas, item, image, options));
  const { name } = images[item.imageIndex];
  const fileName = name.split(/[\\/]/).pop();
  const caption = createElement("span", {}, createElement("b", {}, `${item.kind}: `), item.caption);
  const details = [fileName, item.location].filter(Boolean).map((text) => createElement("span", { className: "muted" }, text));
  return createElement("button", { title: name, onclick: () => openViewer(item) }, canvas, caption, ...details);
}

// Galleries

// Fills `section` with filters and cards. Returns a function that sets the filters and scrolls to the section.
function createGallery(section, kinds, listItems, getModelTitle = (model) => model.name) {
  const modelSelect = section.querySelector(".model");
  const classSelect = section.querySelector(".class");
  const kindButtons = section.querySelector(".kinds");
  const cards = section.querySelector(".gallery");
  const moreButton = section.querySelector(".more");
  const status = section.querySelector("[role=status]");
  const itemsByModel = models.map(listItems);
  let selectedKind = "All";
  let selectedItems = [];

  // Each click doubles the number of cards, by at most eight pages.
  function showMoreCards() {
    const shownCount = cards.children.length;
    const addedCount = Math.max(PAGE_SIZE, Math.min(shownCount, 8 * PAGE_SIZE));
    cards.append(...selectedItems.slice(shownCount, shownCount + addedCount).map(createCard));
    moreButton.hidden = cards.children.length === selectedItems.length;
    status.textContent = selectedItems.length
      ? `${cards.children.length} of ${selectedItems.length.toLocaleString("en")}`
      : "There are none.";
  }

  function applyFilters() {
    const classId = classSelect.value;
    const hasClass = (box) => box && getClassId(box) === Number(classId);
    const items = itemsByModel[modelSelect.selectedIndex].filter((item) => !classId || hasClass(item.label) || hasClass(item.detection));
    const itemsByKind = { All: items, ...Object.groupBy(items, (item) => item.kind) };
    for (const button of kindButtons.children) {
      button.textContent = `${button.value} ${(itemsByKind[button.value]?.length ?? 0).toLocaleString("en")}`;
      button.ariaPressed = button.value === selectedKind;
    }
    selectedItems = itemsByKind[selectedKind] ?? [];
    cards.replaceChildren();
    showMoreCards();
  }

  function selectKind(kind) {
    selectedKind = kind;
    applyFilters();
  }

  modelSelect.append(...models.map((model) => new Option(getModelTitle(model))));
  modelSelect.hidden = models.length < 2;
  modelSelect.onchange = applyFilters;
  classSelect.append(...createClassOptions());
  classSelect.onchange = applyFilters;
  kindButtons.append(...["All", ...kinds].map((kind) => createElement("button", { value: kind, onclick: () => selectKind(kind) })));
  moreButton.onclick = showMoreCards;
  applyFilters();
  return (modelIndex, classId, kind) => {
    modelSelect.selectedIndex = modelIndex;
    classSelect.value = classId;
    selectKind(kind);
    section.scrollIntoView();
  };
}

// Shows a button for each model's eight most frequent confusions, which calls `filterErrors`.
function showConfusions(filterErrors) {
  const buttons = models.flatMap((model, modelIndex) => {
    const errors = listErrors(model).filter(({ kind }) => kind === "Wrong class");
    const groups = Object.values(Object.groupBy(errors, ({ label, detection }) => [getClassId(label), getClassId(detection)]));
    return groups.sort((a, b) => b.length - a.length).slice(0, 8).map((group) => {
      const { label, detection } = group[0];
      const onclick = () => filterErrors(modelIndex, getClassId(label), "Wrong class");
      const text = `${getClassName(label)} detected as ${getClassName(detection)}: ${group.length}`;
      return createElement("button", { className: `model-${modelIndex}`, onclick }, text);
    });
  });
  getElement("confusions").lastChild.append(...buttons);
  getElement("confusions").hidden = !buttons.length;
}

showMetrics();
showErrorCosts();
showClassTable();
getElement("curve-class").append(...createClassOptions());
getElement("curve-class").onchange = showCurves;
showCurves();
showConfusions(createGallery(getElement("errors"), ERROR_TITLES, listErrors));
if (models.length > 1) {
  const kinds = ["False negative", "False positive"];
  createGallery(getElement("differences"), kinds, listDifferences, (model) => `Errors of ${model.name} alone`);
}
createGallery(getElement("suspects"), Object.values(ISSUE_TITLES), listLabelIssues);
