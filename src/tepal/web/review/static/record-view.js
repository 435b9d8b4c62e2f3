// The current record: its photos, its identification, and its candidates with their examples.

import * as dom from "./dom.js";
import { createElement, createMutedText, createName, getElement, joinParts, setChildren } from "./dom.js";
import { formatState } from "./filters.js";
import { createThumbnail, getPhotoPath } from "./images.js";
import { MAX_CANDIDATES, loadCandidateExamples } from "./store.js";
import { Viewer } from "./viewer.js";

const UNKNOWN_REASONS = {
  unfamiliar: "The photos are unlike the training photos. That rules out no species.",
  undecided: "No candidate is probable enough.",
  disagreement: "The photos seem to show different plants. If so, split the record.",
  pending: "Regrouped without the model: these candidates are from before.",
};

export class RecordView {
  record = null;
  viewer = new Viewer(getElement("photo"));
  #exampleViewer = new Viewer(getElement("example"));
  #photoIndex = 0;
  #examples = []; // of each candidate
  #comparison = null; // the indices of the candidate and its example beside the photo

  constructor(onChooseCandidate) {
    this.onChooseCandidate = onChooseCandidate;
  }

  showRecord(record) {
    const isSameRecord = record && record.id === this.record?.id;
    this.record = record;
    this.#examples = [];
    this.closeComparison();
    getElement("record").hidden = getElement("photo").hidden = !record;
    if (!record) return getElement("strip").replaceChildren();
    this.#renderPhotos(isSameRecord ? Math.min(this.#photoIndex, record.photos.length - 1) : 0);
    this.#renderIdentification();
    this.#renderCandidates();
  }

  stepPhoto(step) {
    const count = this.record.photos.length;
    this.#showPhoto((this.#photoIndex + step + count) % count);
  }

  // Show the best example of the next candidate that has one, and none after the last.
  compareNextCandidate() {
    const currentIndex = this.#comparison?.[0] ?? -1;
    const nextIndex = this.#examples.findIndex((examples, index) => index > currentIndex && examples.length);
    if (nextIndex < 0) this.closeComparison();
    else this.#compareExample(nextIndex, 0);
  }

  compareNextExample() {
    if (!this.#comparison) return this.compareNextCandidate();
    const [candidateIndex, exampleIndex] = this.#comparison;
    this.#compareExample(candidateIndex, (exampleIndex + 1) % this.#examples[candidateIndex].length);
  }

  closeComparison() {
    this.#comparison = null;
    this.#exampleViewer.showImage(null);
    getElement("example").hidden = true;
    markCurrent(getElement("candidates"), null);
  }

  #compareExample(candidateIndex, exampleIndex) {
    this.#comparison = [candidateIndex, exampleIndex];
    const { id, credit } = this.#examples[candidateIndex][exampleIndex];
    const name = createName({ name: this.record.candidates[candidateIndex].species });
    getElement("example").hidden = false;
    this.#exampleViewer.showImage(`examples/${id}`, "Example of ", name, credit && ` · ${credit}`);
    const candidate = getElement("candidates").children[candidateIndex];
    markCurrent(getElement("candidates"), candidate.lastChild.children[exampleIndex]);
  }

  #renderPhotos(photoIndex) {
    const { photos } = this.record;
    const buttons = photos.map((photo, index) =>
      createElement("button", { title: photo.name, onclick: () => this.#showPhoto(index) }),
    );
    getElement("strip").replaceChildren(...buttons);
    this.#showPhoto(photoIndex);
    buttons.forEach((button, index) => button.append(createThumbnail(getPhotoPath(photos[index]))));
  }

  #showPhoto(index) {
    this.#photoIndex = index;
    const { photos } = this.record;
    const { id, name, time } = photos[index];
    this.viewer.showImage(`photos/${id}`, joinParts(`${index + 1} of ${photos.length}`, name, dom.formatClockTime(time)));
    markCurrent(getElement("strip"), getElement("strip").children[index]);
  }

  #renderIdentification() {
    const { id, state, taxon, answer, confidence, unknown_reason, note, photos } = this.record;
    getElement("record-number").textContent = `Record ${id} · ${dom.formatCount(photos.length, "photo")}`;
    Object.assign(getElement("state"), { textContent: formatState(state), className: `badge ${state}` });
    setChildren(getElement("taxon"), createName(taxon));
    const [probability, isCorrected] = [dom.formatProbability(confidence), taxon.name !== answer.name];
    getElement("confidence").textContent = isCorrected ? "" : probability;
    const names = joinParts(taxon.common_name, taxon.rank !== "family" && taxon.family);
    getElement("names").textContent = taxon.rank === "unknown" ? UNKNOWN_REASONS[unknown_reason] : names;
    const modelAnswer = ["The model's answer: ", createName(answer), probability && `, ${probability}`];
    setChildren(getElement("answer"), ...(isCorrected ? modelAnswer : []));
    setChildren(getElement("metadata"), ...formatMetadata(this.record).map((text) => createElement("span", {}, text)));
    getElement("note").textContent = note;
    const isDisabled = {
      confirm: taxon.rank === "unknown",
      reject: state === "rejected",
      reset: state === "unreviewed",
      split: photos.length < 2,
      confirmAll: taxon.rank !== "species",
    };
    for (const button of getElement("identification").querySelectorAll("button")) {
      button.disabled = isDisabled[button.dataset.command];
    }
  }

  async #renderCandidates() {
    const { record } = this;
    const candidates = record.candidates.slice(0, MAX_CANDIDATES);
    const items = candidates.map((candidate, index) => this.#createCandidate(candidate, index));
    getElement("candidates").replaceChildren(...items);
    getElement("evidence").scrollTop = 0;
    let [examples, message] = [new Map(), ""];
    try {
      examples = await loadCandidateExamples(record);
      if (!examples.values().some((list) => list.length)) message = "The model has no pictures of these species.";
    } catch (error) {
      message = error.message;
    }
    if (record !== this.record) return;
    getElement("examples-error").textContent = message;
    this.#examples = candidates.map(({ species }) => examples.get(species) ?? []);
    items.forEach((item, candidateIndex) => {
      const buttons = this.#examples[candidateIndex].map(({ image }, exampleIndex) =>
        createElement("button", { tabIndex: -1, onclick: () => this.#compareExample(candidateIndex, exampleIndex) }, image),
      );
      item.lastChild.replaceChildren(...buttons);
      item.lastChild.hidden = !buttons.length;
    });
  }

  #createCandidate({ species, common_name, probability }, index) {
    const bar = createElement("div", { className: "probability" });
    bar.style.setProperty("--probability", probability);
    const button = createElement(
      "button",
      { className: "row", title: `Confirm as ${species}`, onclick: (event) => event.detail > 1 || this.onChooseCandidate(index) },
      createElement("kbd", {}, `${index + 1}`),
      createElement("span", { className: "name" }, createName({ name: species }), " ", createMutedText(common_name)),
      createElement("b", {}, dom.formatProbability(probability)),
    );
    return createElement("li", {}, button, bar, createElement("div", { className: "examples" }));
  }
}

function markCurrent(container, element) {
  container.querySelector("[aria-current]")?.removeAttribute("aria-current");
  element?.setAttribute("aria-current", "true");
  element?.scrollIntoView({ block: "nearest", inline: "nearest", container: "nearest" });
}

function formatMetadata({ time, coordinates, uncertainty }) {
  const position = coordinates?.map((degrees) => degrees.toFixed(5)).join(", ");
  return [
    time ? `${time.slice(0, 10)} ${time.slice(11, 16)}` : "No date",
    position ? `${position} ± ${dom.formatDistance(uncertainty)}` : "No position",
  ];
}
