// The dialogs that build an action. Each passes it to `saveAction`, which may throw.

import { sendRequest } from "./api.js";
import { TileGrid, openDialog } from "./dialog.js";
import * as dom from "./dom.js";
import { createElement, createMutedText, createName, formatCount, joinParts, setChildren } from "./dom.js";
import { listMatches } from "./filters.js";
import { computeOffset } from "./plot.js";
import { compareByTime, findExamples, loadRecord, summaries } from "./store.js";

const MERGE_NEIGHBOUR_COUNT = 3; // on each side
const DEFAULT_MIN_PERCENTAGE = 90;
const MAX_CONFIRM_TILES = 18;
const SOURCE_LABELS = { survey: "not in the model, used before", typed: "as typed, not in the model" };

export function openCorrectDialog(record, saveAction) {
  const input = createElement("input", { type: "text", role: "combobox", spellcheck: false, ariaExpanded: true });
  input.placeholder = input.ariaLabel = "Scientific or common name";
  const list = createElement("ul", { className: "suggestions", role: "listbox" });
  const examples = createElement("div", { className: "examples" });
  input.ariaControlsElements = [list];
  let [suggestions, selectedIndex, pendingSearch] = [[], 0, null];

  async function searchTaxa() {
    const query = input.value;
    const results = await sendRequest(`taxa?${new URLSearchParams({ query })}`);
    if (query !== input.value) return;
    suggestions = results;
    list.replaceChildren(...suggestions.map(createOption));
    selectOption(0);
  }

  function createOption(taxon, index) {
    const { common_name, synonym, rank, source } = taxon;
    const details = joinParts(common_name, synonym && `syn. ${synonym}`, rank !== "species" && rank, SOURCE_LABELS[source]);
    const onclick = () => (selectOption(index), form.requestSubmit());
    return createElement("li", { role: "option", onclick }, createName(taxon), " ", createMutedText(details));
  }

  async function selectOption(index) {
    const taxon = suggestions[(selectedIndex = index)];
    [...list.children].forEach((option, optionIndex) => (option.ariaSelected = optionIndex === index));
    input.ariaActiveDescendantElement = list.children[index];
    list.children[index]?.scrollIntoView({ block: "nearest" });
    examples.replaceChildren();
    if (!taxon) return;
    const examplesByName = await findExamples(record, [taxon.name]).catch(() => new Map());
    if (taxon !== suggestions[selectedIndex]) return;
    examples.replaceChildren(...(examplesByName.get(taxon.name) ?? []).map(({ image }) => image));
  }

  input.oninput = () => (pendingSearch = searchTaxa().then(() => true, () => false));
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !suggestions.length) return;
    event.preventDefault();
    selectOption((selectedIndex + step + suggestions.length) % suggestions.length);
  };
  const form = openDialog({
    title: [`Identify record ${record.id}`],
    content: [input, list, examples],
    hint: "“que rob” finds Quercus robur.",
    submitLabel: "Confirm",
    async onSubmit() {
      if (!(await pendingSearch)) await searchTaxa();
      // Without a suggestion, the server says what is wrong with the name.
      const { name, rank } = suggestions[selectedIndex] ?? { name: input.value };
      await saveAction({ kind: "confirm", id: record.id, version: record.version, name, rank });
    },
  });
  form.parentElement.classList.add("beside-photo");
}

export function openNoteDialog(record, saveAction) {
  const input = createElement("textarea", { value: record.note, rows: 5, ariaLabel: "Note" });
  openDialog({
    title: [`Note on record ${record.id}`],
    content: [input],
    hint: "Shift+Enter starts a line.",
    submitLabel: "Save",
    async onSubmit() {
      try {
        await saveAction({ kind: "annotate", id: record.id, version: record.version, note: input.value });
      } catch (error) {
        if (error.status !== 409) throw error;
        const previousNote = record.note;
        record = await loadRecord(record.id);
        if (record.note !== previousNote) input.value = `${record.note}\n${input.value}`.trim();
        throw new Error("This record was changed elsewhere. Check the note, and save it again.");
      }
    },
  }).parentElement.classList.add("beside-photo");
}

export function openSplitDialog({ id, version, photos }, saveAction) {
  const grid = new TileGrid();
  grid.setTiles(photos.map((photo) => ({ value: photo.id, photo, caption: [photo.name, dom.formatClockTime(photo.time)] })));
  openDialog({
    title: [`Split record ${id}`],
    content: [createElement("p", {}, "Tick the photos of another plant. They become a new record."), grid.element],
    hint: "Digits or Space tick a photo.",
    submitLabel: "Split",
    onSubmit: () => saveAction({ kind: "split", id, version, photo_ids: grid.listValues() }),
  });
}

export async function openMergeDialog(record, saveAction) {
  const timeline = [...summaries.values()].sort(compareByTime);
  const index = timeline.findIndex(({ id }) => id === record.id);
  const neighbours = timeline.slice(Math.max(index - MERGE_NEIGHBOUR_COUNT, 0), index + MERGE_NEIGHBOUR_COUNT + 1);
  const records = await Promise.all(neighbours.map(({ id }) => loadRecord(id)));
  const grid = new TileGrid();
  grid.setTiles(
    records.map(({ id, taxon, photos, state }, offset) => ({
      value: id,
      photo: photos[0],
      isFixed: id === record.id,
      caption: [
        createName(taxon),
        joinParts(`No. ${id}`, state === "unreviewed" ? formatCount(photos.length, "photo") : state),
        id === record.id ? "This record" : formatSeparation(timeline[index], neighbours[offset]),
      ],
    })),
  );
  const otherInput = createElement("input", { type: "number", min: 1 });
  openDialog({
    title: [`Merge into record ${record.id}`],
    content: [
      createElement("p", {}, "Tick the records of the same plant. These are the nearest in time."),
      grid.element,
      createElement("label", {}, "Another record's number ", otherInput),
    ],
    hint: "Digits or Space tick a record.",
    submitLabel: "Merge",
    async onSubmit() {
      const tickedIds = grid.listValues();
      const others = records.filter(({ id }) => tickedIds.includes(id));
      if (otherInput.value) others.push(await loadRecord(otherInput.valueAsNumber));
      await saveAction({ kind: "merge", versions: [record, ...others].map(({ id, version }) => [id, version]) });
    },
  });
}

function formatSeparation(origin, other) {
  const seconds = origin.local_time !== null && other.local_time !== null && other.local_time - origin.local_time;
  const hasPositions = origin.latitude !== null && other.latitude !== null;
  return joinParts(
    seconds !== false && `${dom.formatDuration(Math.abs(seconds))} ${seconds < 0 ? "before" : "after"}`,
    hasPositions && dom.formatDistance(Math.hypot(...computeOffset(origin, other))),
  );
}

// Confirm the unreviewed records of `taxon` above a threshold, within the day filter.
export async function openConfirmAllDialog(taxon, saveAction) {
  const unreviewed = listMatches({ name: taxon.name, state: "unreviewed" }).sort((a, b) => a.confidence - b.confidence);
  const threshold = createElement("input", { type: "number", min: 0, max: 100, required: true });
  threshold.value = sessionStorage.getItem("minPercentage") ?? DEFAULT_MIN_PERCENTAGE;
  const [grid, countText, untickedIds] = [new TileGrid(), createElement("p"), new Set()];
  const listConfident = () => unreviewed.filter(({ confidence }) => 100 * confidence >= threshold.valueAsNumber);
  const listSelected = () => listConfident().filter(({ id }) => !untickedIds.has(id));

  function renderCount() {
    const isTruncated = listConfident().length > MAX_CONFIRM_TILES;
    setChildren(
      countText,
      createElement("b", {}, `${listSelected().length} of ${formatCount(unreviewed.length, "unreviewed record")}`),
      " will be confirmed.",
      isTruncated && ` These are the ${MAX_CONFIRM_TILES} least certain of them.`,
    );
  }

  async function renderTiles() {
    const { value } = threshold;
    const records = await Promise.all(listConfident().slice(0, MAX_CONFIRM_TILES).map(({ id }) => loadRecord(id)));
    if (value !== threshold.value) return;
    grid.setTiles(
      records.map(({ id, photos, confidence }) => ({
        value: id,
        photo: photos[0],
        isChecked: !untickedIds.has(id),
        caption: [joinParts(`No. ${id}`, dom.formatProbability(confidence))],
      })),
    );
  }

  grid.element.onchange = ({ target }) => {
    untickedIds[target.checked ? "delete" : "add"](Number(target.value));
    renderCount();
  };
  threshold.oninput = () => (renderCount(), renderTiles().catch(() => grid.setTiles([])));
  renderCount();
  await renderTiles();
  openDialog({
    title: ["Confirm the confident records of ", createName(taxon)],
    content: [createElement("label", {}, "Minimum probability ", threshold, " %"), countText, grid.element],
    hint: "Digits or Space untick a record. One undo reverts them all.",
    submitLabel: "Confirm all",
    async onSubmit() {
      sessionStorage.setItem("minPercentage", threshold.value);
      await saveAction({ kind: "confirm_all", versions: listSelected().map(({ id, version }) => [id, version]) });
    },
  });
}
