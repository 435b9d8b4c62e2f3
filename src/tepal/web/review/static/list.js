// The list of records. Only the rows in view exist, so its length does not matter.

import { createElement, createMutedText, createName, formatProbability } from "./dom.js";
import { summaries } from "./store.js";

const ROW_HEIGHT = 30; // pixels
const STATE_SYMBOLS = { unreviewed: "○", confirmed: "✓", rejected: "✕" };

export class RecordList {
  ids = [];
  #currentId = null;

  constructor(element, onSelect) {
    Object.assign(this, { element, onSelect });
    element.addEventListener("scroll", () => this.render());
    new ResizeObserver(() => this.selectRow(this.#currentId)).observe(element);
  }

  // Highlight the record `id`, and scroll until it and two rows on each side are in view.
  selectRow(id) {
    this.#currentId = id;
    const { element } = this;
    const top = ROW_HEIGHT * this.ids.indexOf(id);
    const minScroll = top + 3 * ROW_HEIGHT - element.clientHeight;
    element.firstChild.style.height = `${ROW_HEIGHT * this.ids.length}px`;
    if (top >= 0) element.scrollTop = Math.min(Math.max(element.scrollTop, minScroll), top - 2 * ROW_HEIGHT);
    element.setAttribute("aria-activedescendant", `row-${id}`);
    this.render();
  }

  render() {
    const start = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT), 0);
    const ids = this.ids.slice(start, start + Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 1);
    const rows = ids.map((id, offset) => this.#createRow(summaries.get(id), start + offset));
    this.element.style.setProperty("--id-digits", `${Math.max(...ids, 10)}`.length);
    // A click is lost if its row is replaced while the button is down, as a poll would do.
    const { children } = this.element.firstChild;
    const isUnchanged = rows.length === children.length && rows.every((row, index) => row.isEqualNode(children[index]));
    if (!isUnchanged) this.element.firstChild.replaceChildren(...rows);
  }

  #createRow(summary, index) {
    const { id, state, confidence } = summary;
    const row = createElement(
      "div",
      { id: `row-${id}`, className: state, role: "option", onclick: () => this.onSelect(id) },
      createElement("span", { className: "symbol", role: "img", ariaLabel: state }, STATE_SYMBOLS[state]),
      createMutedText(`${id}`),
      createName(summary),
      createMutedText(state === "unreviewed" && formatProbability(confidence)),
    );
    Object.assign(row, { ariaSelected: id === this.#currentId, ariaPosInSet: index + 1, ariaSetSize: this.ids.length });
    Object.assign(row.style, { top: `${ROW_HEIGHT * index}px`, height: `${ROW_HEIGHT}px` });
    return row;
  }
}
