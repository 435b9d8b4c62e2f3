// A modal form, and a grid of photos to tick in one.

import { createElement, createMutedText, setChildren } from "./dom.js";
import { createThumbnail, getPhotoPath } from "./images.js";

// Open a dialog, and return its form. It stays open and shows the message if `onSubmit` throws.
export function openDialog({ title, content, hint, submitLabel, onSubmit }) {
  const error = createElement("p", { className: "error", role: "alert" });
  const submitButton = submitLabel && createElement("button", { className: "primary" }, submitLabel);
  const closeDialog = () => (dialog.close(), dialog.remove());
  const cancelButton = createElement("button", { type: "button", onclick: closeDialog }, onSubmit ? "Cancel" : "Close");
  const footer = createElement("footer", {}, createMutedText(hint), cancelButton, submitButton);
  const form = createElement("form", { autocomplete: "off" }, createElement("h2", {}, ...title), ...content, error, footer);
  const dialog = createElement("dialog", { onclose: closeDialog }, form);
  dialog.ariaLabelledByElements = [form.firstChild];
  let isSubmitting = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    try {
      await onSubmit();
      closeDialog();
    } catch ({ message }) {
      error.textContent = message;
    }
    isSubmitting = false;
  };
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.matches("button")) return;
    event.preventDefault();
    if (!event.repeat) form.requestSubmit();
  });
  form.addEventListener("input", () => (error.textContent = ""));
  document.body.append(dialog);
  dialog.showModal();
  return form;
}

// Digits and Space tick a tile, and the arrow keys move between tiles.
export class TileGrid {
  element = createElement("div", { className: "tiles", onkeydown: (event) => this.#handleKey(event) });
  #inputs = [];

  // Each tile is { value, photo, caption, isChecked, isFixed }. A fixed one is always ticked.
  setTiles(tiles) {
    this.#inputs = [];
    this.element.style.setProperty("--tile-count", tiles.length);
    setChildren(this.element, ...tiles.map((tile) => this.#createTile(tile)));
  }

  // Return the values of the tiles that are not fixed and whose state is `isChecked`.
  listValues(isChecked = true) {
    return this.#inputs.filter((input) => input.checked === isChecked).map((input) => Number(input.value));
  }

  #createTile({ value, photo, caption, isChecked = false, isFixed = false }) {
    const input = createElement("input", { type: "checkbox", value, checked: isChecked || isFixed, disabled: isFixed });
    if (!isFixed) input.autofocus = this.#inputs.push(input) === 1;
    const key = !isFixed && this.#inputs.length <= 9 && createElement("kbd", {}, `${this.#inputs.length}`);
    const thumbnail = createThumbnail(getPhotoPath(photo, "thumbnail"), { isUrgent: true });
    const lines = caption.filter(Boolean).map((line) => createElement("span", { className: "caption" }, line));
    return createElement("label", {}, thumbnail, input, key, ...lines);
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const columnCount = getComputedStyle(this.element).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
    if (step) this.#inputs[this.#inputs.indexOf(event.target) + step]?.focus();
    else if (/^[1-9]$/.test(event.key)) this.#inputs[event.key - 1]?.click();
    else return;
    event.preventDefault();
  }
}
