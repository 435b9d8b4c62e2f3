// A zoomable image. It shows a preview, and loads the full image at the first zoom.

import { createElement, setChildren } from "./dom.js";
import { loadImage } from "./images.js";
import { PanZoom } from "./pan-zoom.js";

const FIRST_ZOOM_SCALE = 2.5;
const PAN_FRACTION = 0.25; // of the viewport, for each key press

export class Viewer {
  #source = null; // { path, isFullRequested }
  #image = null;

  constructor(figure) {
    [this.viewport, this.caption] = figure.children;
    this.view = new PanZoom(this.viewport, {
      maxScale: 32,
      onChange: () => this.#applyView(),
      onClick: (x, y) => this.cycleZoom(x, y),
    });
    new ResizeObserver(() => this.#applyView()).observe(this.viewport);
  }

  get isZoomed() {
    return this.view.scale > 1;
  }

  // `path` is an API path without its size, or null for no image.
  async showImage(path, ...caption) {
    setChildren(this.caption, ...caption);
    if (path === this.#source?.path && this.#image) return;
    const source = (this.#source = path && { path });
    this.#image = null;
    this.view.zoomTo(1);
    // The previous photo must never stand beside another record's name.
    setChildren(this.viewport, path && createElement("p", { className: "loading" }, "Loading…"));
    if (!path) return;
    try {
      const image = await loadImage(`${path}?size=preview`, { isUrgent: true });
      if (source === this.#source) this.#setImage(image);
    } catch (error) {
      if (source === this.#source) setChildren(this.viewport, createElement("p", {}, error.message));
    }
  }

  // Go from the whole photo to FIRST_ZOOM_SCALE, to one image pixel per screen pixel, and back.
  cycleZoom(x, y) {
    if (!this.#image) return;
    const fullDetailScale = 1 / (this.#getFitRatio() * devicePixelRatio);
    const nextScale = [FIRST_ZOOM_SCALE, fullDetailScale].find((scale) => scale > 1.1 * this.view.scale);
    this.view.zoomTo(nextScale ?? 1, x, y);
  }

  panImage(right, down) {
    const { clientWidth, clientHeight } = this.viewport;
    this.view.panBy(-right * PAN_FRACTION * clientWidth, -down * PAN_FRACTION * clientHeight);
  }

  #setImage(image) {
    this.#image = image;
    this.viewport.replaceChildren(image);
    this.#applyView();
  }

  // Return the CSS pixels per image pixel when the whole image is shown.
  #getFitRatio() {
    const { clientWidth, clientHeight } = this.viewport;
    return Math.min(clientWidth / this.#image.naturalWidth, clientHeight / this.#image.naturalHeight);
  }

  #applyView() {
    const { view, viewport } = this;
    viewport.classList.toggle("zoomed", this.isZoomed);
    if (!this.#image) return;
    const ratio = view.scale * this.#getFitRatio();
    const clampOffset = (offset, overflow) => Math.sign(offset) * Math.min(Math.abs(offset), Math.max(overflow / 2, 0));
    view.x = clampOffset(view.x, ratio * this.#image.naturalWidth - viewport.clientWidth);
    view.y = clampOffset(view.y, ratio * this.#image.naturalHeight - viewport.clientHeight);
    this.#image.style.transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
    if (this.isZoomed && !this.#source.isFullRequested) this.#loadFullImage(this.#source);
  }

  async #loadFullImage(source) {
    source.isFullRequested = true;
    const notice = createElement("p", { className: "notice" }, "Loading full detail…");
    this.viewport.append(notice);
    try {
      const image = await loadImage(`${source.path}?size=full`, { isUrgent: true });
      if (source === this.#source) this.#setImage(image);
    } catch (error) {
      notice.textContent = error.message;
    }
  }
}
