"use strict";

const getElement = (id) => document.getElementById(id);

// String children become text nodes, so that no file or class name is parsed as HTML.
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Resolves to null if the browser cannot decode the image.
function loadImage(url) {
  const image = Object.assign(new Image(), { src: url });
  return image.decode().then(() => image, () => null);
}

// `unit` is the size of a CSS pixel on the canvas. A dark outline keeps the color visible on any image.
function drawBox(context, [left, top, right, bottom], color, unit, { width = 2.5, dashed = false } = {}) {
  context.setLineDash(dashed ? [7 * unit, 4 * unit] : []);
  for (const [style, extraWidth] of [["#000a", 1.5], [color, 0]]) {
    context.strokeStyle = style;
    context.lineWidth = (width + extraWidth) * unit;
    context.strokeRect(left, top, right - left, bottom - top);
  }
}

// Draws `text` with its lower left corner at (x, y), clamped to the canvas, and adds it to `drawnLabels`.
// A label that would overlap one of those moves down by up to two rows, and is omitted after that.
function drawLabel(context, text, x, y, color, unit, drawnLabels = []) {
  context.font = `600 ${12 * unit}px system-ui, sans-serif`;
  const width = context.measureText(text).width + 8 * unit;
  const height = 17 * unit;
  const left = Math.max(0, Math.min(x - unit, context.canvas.width - width));
  const preferredTop = Math.max(0, Math.min(y, context.canvas.height) - height);
  const isFree = (top) =>
    drawnLabels.every((label) => left >= label.right || left + width <= label.left || Math.abs(top - label.top) >= height - 1);
  const top = [0, 1, 2].map((row) => preferredTop + row * height).find(isFree);
  if (top === undefined) return;
  drawnLabels.push({ left, right: left + width, top });
  context.fillStyle = color;
  context.fillRect(left, top, width, height);
  context.fillStyle = "#000";
  context.fillText(text, left + 4 * unit, top + 13 * unit);
}

