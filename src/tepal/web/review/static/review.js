// The review's state: the listed records, the current one, and this tab's undo stack.

import { credentials } from "./api.js";
import { createElement, createName, formatCount, getElement, setChildren } from "./dom.js";
import { countByState, filters, listMatches, renderFilters, renderProgress } from "./filters.js";
import { clearImageQueue, getPhotoPath, loadImage } from "./images.js";
import { RecordList } from "./list.js";
import { Plot } from "./plot.js";
import { RecordView } from "./record-view.js";
import * as store from "./store.js";
import { summaries } from "./store.js";

const PREFETCH_RECORD_COUNT = 8;
const PREFETCH_PHOTO_COUNT = 6; // of each record
const OVERVIEW_DELAY = 200; // milliseconds

export function showStatus(content, { isError = false } = {}) {
  setChildren(getElement("status"), ...[content].flat());
  getElement("status").className = isError ? "error" : "";
}

export class Review {
  #undoStack = []; // { actionId, recordId }
  #overviewTimer;

  constructor({ onSelect, onChooseCandidate }) {
    this.list = new RecordList(getElement("list"), onSelect);
    this.plot = new Plot(getElement("plot").querySelector("canvas"), onSelect);
    this.view = new RecordView(onChooseCandidate);
  }

  get record() {
    return this.view.record;
  }

  // Load the survey, with this tab's state from before a reload.
  async loadSurvey() {
    await store.loadSummaries();
    const session = JSON.parse(sessionStorage.getItem(credentials.surveyUuid)) ?? {};
    this.#undoStack = session.undoStack ?? [];
    await this.applyFilters(session.filters, session.recordId);
  }

  // List the matching records. They stay listed when a decision makes them stop matching.
  async applyFilters(values, recordId) {
    Object.assign(filters, values);
    const ids = (this.list.ids = listMatches().map(({ id }) => id));
    this.plot.view.zoomTo(1);
    await this.showRecord(ids.includes(recordId) ? recordId : (ids.find(isUnreviewed) ?? ids[0]));
    renderFilters();
    this.#renderOverview();
  }

  async showRecord(id) {
    const record = id === undefined ? null : await store.loadRecord(id);
    clearImageQueue();
    this.view.showRecord(record);
    this.list.selectRow(id);
    this.plot.markRecord(record);
    getElement("empty").hidden = Boolean(record);
    getElement("empty").textContent = summaries.size ? "No record matches these filters." : "This survey has no records.";
    document.querySelector("[data-command=undo]").disabled = !this.#undoStack.length;
    sessionStorage.setItem(credentials.surveyUuid, JSON.stringify({ filters, recordId: id, undoStack: this.#undoStack }));
    if (record) this.#prefetchRecords(record).catch(() => {}); // an error shows when its record does
  }

  async stepRecord(step) {
    const { ids } = this.list;
    const id = ids[Math.min(Math.max(ids.indexOf(this.record.id) + step, 0), ids.length - 1)];
    if (id !== this.record.id) await this.showRecord(id);
  }

  // Load what another tab or `tepal survey` changed.
  async synchronize() {
    await store.loadSummaries();
    const matchingIds = listMatches().map(({ id }) => id);
    const fallbackId = this.#updateList((ids) => [...ids, ...matchingIds]);
    const { record } = this;
    if (record && summaries.get(record.id)?.version === record.version) return this.list.selectRow(record.id);
    if (record) showStatus(`Record ${record.id} was changed in another tab or by tepal survey.`);
    await this.showRecord(summaries.has(record?.id) ? record.id : fallbackId);
  }

  // Save `action`, and show the record that comes next.
  async saveAction(action) {
    const previous = this.record;
    const change = await this.#applyAction(action);
    this.#undoStack.push({ actionId: change.action_id, recordId: previous.id });
    const isDecision = ["confirm", "reject", "confirm_all"].includes(action.kind);
    let id = isDecision ? previous.id : change.records[0].id;
    if (isDecision && change.records.some((record) => record.id === id)) id = this.#listUpcomingIds(previous)[0] ?? id;
    await this.showRecord(id);
    showStatus([...describeChange(action.kind, change), ...(isDecision ? this.#describeCompletion() : [])]);
  }

  async undoAction() {
    if (!this.#undoStack.length) return showStatus("This tab has nothing to undo.");
    const entry = this.#undoStack.pop();
    const change = await this.#applyAction({ kind: "undo", action_id: entry.actionId }).catch((error) => {
      if (error.status !== 409) this.#undoStack.push(entry);
      throw error;
    });
    const id = summaries.has(entry.recordId) ? entry.recordId : change.records[0].id;
    if (!this.list.ids.includes(id)) this.#updateList((ids) => [id, ...ids]);
    await this.showRecord(id);
    const { length, 0: first } = change.records;
    showStatus(`Undid the change to ${length > 1 ? formatCount(length, "record") : `record ${first.id}`}.`);
  }

  async #applyAction(action) {
    let change;
    try {
      change = await store.applyAction(action);
    } catch (error) {
      if (error.status === 409) await this.synchronize();
      if (error.status === 409 && action.kind !== "undo") {
        error.message = "Not saved: the record was changed elsewhere first. The page now shows that change.";
      } else if (!error.status) {
        error.message = "The server did not answer, so that change may not be saved.";
      }
      throw error;
    }
    // Records that the action created or restored follow the current one.
    const listedIds = new Set(this.list.ids);
    const isRegrouped = change.removed_ids.length || ["split", "undo"].includes(action.kind);
    const newIds = isRegrouped ? change.records.map(({ id }) => id).filter((id) => !listedIds.has(id)) : [];
    this.#updateList((ids) => ids.toSpliced(ids.indexOf(this.record?.id) + 1, 0, ...newIds));
    return change;
  }

  // Apply `extendIds` and drop removed records. Return the id at the current record's old index.
  #updateList(extendIds) {
    const index = Math.max(this.list.ids.indexOf(this.record?.id), 0);
    this.list.ids = [...new Set(extendIds(this.list.ids))].filter((id) => summaries.has(id));
    this.#renderOverview();
    return this.list.ids[index] ?? this.list.ids.at(-1);
  }

  // The menus and the plot take longer than a frame for a large survey, so the record goes first.
  #renderOverview() {
    renderProgress();
    getElement("plot").ariaBusy = "true";
    clearTimeout(this.#overviewTimer);
    this.#overviewTimer = setTimeout(() => {
      if (!getElement("filters").contains(document.activeElement)) renderFilters();
      this.plot.setPoints([...summaries.values()], this.list.ids);
      getElement("plot").ariaBusy = "false";
    }, OVERVIEW_DELAY);
  }

  // Return the ids that decisions lead to: the other unreviewed ones, or else the following rows.
  #listUpcomingIds({ id, state }) {
    const { ids } = this.list;
    const index = ids.indexOf(id);
    const followingIds = ids.slice(index + 1);
    return state === "unreviewed" ? [...followingIds, ...ids.slice(0, index)].filter(isUnreviewed) : followingIds;
  }

  #describeCompletion() {
    if (this.list.ids.some(isUnreviewed)) return [];
    const message = countByState().unreviewed ? "This list is reviewed." : "All records are reviewed: tepal records exports them.";
    return [" ", createElement("b", {}, message)];
  }

  // Load the next record's first photo, the current photos, the later first photos, and the rest.
  async #prefetchRecords(current) {
    const ignoreError = () => {};
    const prefetchPhotos = (photos) => photos.forEach((photo) => loadImage(getPhotoPath(photo)).catch(ignoreError));
    const { ids } = this.list;
    const upcomingIds = this.#listUpcomingIds(current).slice(0, PREFETCH_RECORD_COUNT);
    const nextRowIds = ids.slice(ids.indexOf(current.id) + 1).slice(0, 2);
    const [nextId, ...laterIds] = new Set([...upcomingIds, ...nextRowIds]);
    if (nextId === undefined) return;
    const next = await store.loadRecord(nextId);
    if (current !== this.record) return;
    const nextImage = loadImage(getPhotoPath(next.photos[0]), { isNext: true }).catch(ignoreError);
    await loadImage(getPhotoPath(current.photos[0])).catch(ignoreError);
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))); // after the paint
    if (current !== this.record) return;
    prefetchPhotos(current.photos.slice(0, PREFETCH_PHOTO_COUNT));
    const records = [next, ...(await Promise.all(laterIds.map(store.loadRecord)))];
    if (current !== this.record) return;
    records.slice(0, 2).forEach(store.loadCandidateExamples);
    prefetchPhotos(records.map(({ photos }) => photos[0]));
    prefetchPhotos(records.flatMap(({ photos }) => photos.slice(1, PREFETCH_PHOTO_COUNT)));
    await (await nextImage)?.decode();
  }
}

const isUnreviewed = (id) => summaries.get(id).state === "unreviewed";

function describeChange(kind, { records, removed_ids }) {
  const [{ id, taxon }] = records;
  return {
    confirm: [`Confirmed record ${id} as `, createName(taxon), taxon.rank === "genus" ? "" : "."],
    confirm_all: [`Confirmed ${formatCount(records.length, "record")} as `, createName(taxon), "."],
    reject: [`Rejected record ${id}.`],
    reset: [`Record ${id} is unreviewed again.`],
    annotate: [`Saved the note on record ${id}.`],
    split: [`Split record ${records.at(-1).id} off record ${id}.`],
    merge: [`Merged ${formatCount(removed_ids.length + 1, "record")} into record ${id}.`],
  }[kind];
}
