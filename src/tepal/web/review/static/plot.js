// A plot of the records' positions, in an equirectangular projection and without a base map.

import { formatDistance } from "./dom.js";
import { PanZoom } from "./pan-zoom.js";

const METRES_PER_DEGREE = 111_195;
const MIN_EXTENT = 100; // metres
const MARGIN = 28; // pixels
const MAX_CLICK_DISTANCE = 14; // pixels
const MAX_CIRCLES = 3000; // more points are drawn as squares, which is several times faster
const LAYERS = ["excluded", "unreviewed", "rejected", "confirmed"]; // from bottom to top

// Return the offset in metres from `origin` to `point` as [east, north], also across 180°.
export function computeOffset(origin, point) {
  const degreesEast = ((point.longitude - origin.longitude + 540) % 360) - 180;
  const cosine = Math.cos((origin.latitude * Math.PI) / 180);
  return [degreesEast * cosine * METRES_PER_DEGREE, (point.latitude - origin.latitude) * METRES_PER_DEGREE];
}

export class Plot {
  #points = []; // { id, layer, east, north }, in metres from the centre of the listed records
  #extent = [MIN_EXTENT, MIN_EXTENT];
  #record = null;
  #pointLayer = null; // a canvas, cached so that a step to the next record draws only the marker

  constructor(canvas, onSelect) {
    this.canvas = canvas;
    const redrawPoints = () => this.#draw({ isPointLayerStale: true });
    this.view = new PanZoom(canvas, {
      maxScale: 1e6,
      onChange: redrawPoints,
      onClick: (x, y) => this.#selectPoint(x, y, onSelect),
    });
    new ResizeObserver(redrawPoints).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redrawPoints);
  }

  // Frame the records of `listedIds`, and show the other `summaries` faintly.
  setPoints(summaries, listedIds) {
    const located = summaries.filter((summary) => summary.latitude !== null);
    const listed = new Set(listedIds);
    const origin = located.find(({ id }) => listed.has(id)) ?? located[0];
    const [min, max] = [[0, 0], [0, 0]];
    this.#points = located.map((summary) => {
      const [east, north] = computeOffset(origin, summary);
      if (listed.has(summary.id)) {
        [min[0], max[0]] = [Math.min(min[0], east), Math.max(max[0], east)];
        [min[1], max[1]] = [Math.min(min[1], north), Math.max(max[1], north)];
      }
      return { id: summary.id, layer: listed.has(summary.id) ? summary.state : "excluded", east, north };
    });
    for (const point of this.#points) {
      point.east -= (min[0] + max[0]) / 2;
      point.north -= (min[1] + max[1]) / 2;
    }
    this.#extent = [0, 1].map((axis) => Math.max(max[axis] - min[axis], MIN_EXTENT));
    this.#draw({ isPointLayerStale: true });
  }

  markRecord(record) {
    this.#record = record;
    this.#draw();
  }

  // Return the pixels per metre, and a function from a point to pixels from the canvas's centre.
  #getProjection() {
    const { scale, x, y } = this.view;
    const sides = [this.canvas.clientWidth, this.canvas.clientHeight];
    const ratio = scale * Math.min(...sides.map((side, axis) => Math.max(side - 2 * MARGIN, 1) / this.#extent[axis]));
    return [ratio, ({ east, north }) => [x + ratio * east, y - ratio * north]];
  }

  #selectPoint(x, y, onSelect) {
    const [, projectPoint] = this.#getProjection();
    let [nearest, minDistance] = [null, MAX_CLICK_DISTANCE];
    for (const point of this.#points.filter(({ layer }) => layer !== "excluded")) {
      const [pointX, pointY] = projectPoint(point);
      const distance = Math.hypot(pointX - x, pointY - y);
      if (distance < minDistance) [nearest, minDistance] = [point, distance];
    }
    if (nearest) onSelect(nearest.id);
  }

  #getColour = (name) => getComputedStyle(this.canvas).getPropertyValue(`--${name}`);

  #prepareContext(canvas) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    // A GPU canvas is slower for thousands of small shapes.
    const context = canvas.getContext("2d", { willReadFrequently: true });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(width / 2, height / 2);
    context.font = "11px system-ui, sans-serif";
    return context;
  }

  #draw({ isPointLayerStale = false } = {}) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    if (!width || !height) return;
    if (isPointLayerStale || !this.#pointLayer) this.#drawPoints();
    const context = this.#prepareContext(this.canvas);
    context.drawImage(this.#pointLayer, -width / 2, -height / 2, width, height);
    context.fillStyle = context.strokeStyle = this.#getColour("text");
    if (!this.#points.length) {
      context.textAlign = "center";
      context.fillText("No record has a position", 0, 0);
      return;
    }
    const [ratio, projectPoint] = this.#getProjection();
    const maxLength = 90 / ratio;
    const magnitude = 10 ** Math.floor(Math.log10(maxLength));
    const length = magnitude * ([5, 2].find((factor) => factor * magnitude <= maxLength) ?? 1);
    context.fillRect(10 - width / 2, height / 2 - 10, length * ratio, 2);
    context.fillText(length < 1 ? "< 1 m" : formatDistance(length), 16 - width / 2 + length * ratio, height / 2 - 6);
    context.fillText("↑ N", 10 - width / 2, 18 - height / 2);
    const current = this.#points.find(({ id }) => id === this.#record?.id);
    if (!current) return;
    const [x, y] = projectPoint(current);
    context.lineWidth = 2;
    context.stroke(createCircle(x, y, 7));
    context.globalAlpha = 0.12;
    context.fill(createCircle(x, y, ratio * this.#record.uncertainty));
  }

  #drawPoints() {
    const context = this.#prepareContext((this.#pointLayer ??= document.createElement("canvas")));
    const [, projectPoint] = this.#getProjection();
    const layers = Map.groupBy(this.#points, (point) => point.layer);
    for (const layer of LAYERS) {
      context.fillStyle = this.#getColour(layer);
      for (const point of layers.get(layer) ?? []) {
        const [x, y] = projectPoint(point);
        if (this.#points.length > MAX_CIRCLES) context.fillRect(Math.round(x) - 1, Math.round(y) - 1, 2, 2);
        else context.fill(createCircle(x, y, 3));
      }
    }
  }
}

function createCircle(x, y, radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}
