// The list of saved plants, with the export and the deletion of exported plants.

import { getNamedAnswer, needsSplitPrompt } from "./answer-view.js";
import { createArchive } from "./archive.js";
import { clearMessage, confirmDeletion, showMessage } from "./dialogs.js";
import { createButton, createElement, createIcon, createPagedList, downloadBlob, getElement, renderIfChanged } from "./dom.js";
import { notifyChange } from "./events.js";
import { formatBytes, formatCount, formatDate, formatPercent, formatTime } from "./format.js";
import { findSpecies, modelState } from "./model.js";
import { countPlants, deleteExportedPlants, listPlants, loadPlants, markExported } from "./notebook.js";
import { createThumbnail } from "./pictures.js";
import { getPlantPosition, getPlantTime } from "./position.js";
import { getPlantUrl } from "./router.js";

let exportProgress = null, isPersistent = false;

function createPlantTitle(plant) {
  if (needsSplitPrompt(plant)) return "Two plants? Check the photos";
  const name = plant.correction ?? getNamedAnswer(plant)?.name;
  if (name) return createElement("b", {}, createElement("i", {}, name));
  return plant.identification ? "No answer" : "Not identified yet";
}

export function createPlantRow(plant) {
  const answer = getNamedAnswer(plant), time = getPlantTime(plant);
  const isSameDay = formatDate(time) === formatDate(plant.photos[0].addedTime);
  const details = [
    isSameDay ? formatTime(time) : `taken ${formatDate(time)}`,
    plant.correction ? "by you" : answer && formatPercent(plant.identification.confidence),
    !getPlantPosition(plant) && "no position",
  ];
  const lines = [findSpecies(plant.correction ?? answer?.name)?.commonName, details.filter(Boolean).join(" · "), plant.note];
  return createElement("a.row", { href: getPlantUrl(plant.id) },
    createThumbnail(plant.photos[0]),
    createElement("span", {}, createElement("span", {}, createPlantTitle(plant)), lines.filter(Boolean).map((line) => createElement("span.muted", {}, line))),
    plant.correction && !needsSplitPrompt(plant) && createIcon("check"));
}

function createPlantList(plants) {
  const getDay = (plant) => plant && formatDate(plant.photos[0].addedTime);
  return createPagedList(plants, (plant, index) => [getDay(plant) !== getDay(plants[index - 1]) && createElement("h2", {}, getDay(plant)), createPlantRow(plant)]);
}

async function confirmExportedDeletion(plants) {
  const text = "They will be erased from this device, with their photos. First check that the exported file has reached your computer.";
  if (await confirmDeletion(`Delete ${formatCount(plants.length, "exported plant")}?`, text, "Delete")) await deleteExportedPlants(plants.map((plant) => plant.id));
}

export function renderNotebook() {
  const plants = listPlants(), exportedPlants = plants.filter((plant) => plant.isExported), unexportedCount = plants.length - exportedPlants.length;
  getElement("notebook-summary").textContent = plants.length
    ? `${formatCount(plants.length, "plant")}, ${!unexportedCount ? "all exported" : exportedPlants.length ? `${unexportedCount} not exported` : "none exported"}`
    : "Each plant that you photograph is saved here, with its time, position and name.";
  const rowKeys = plants.map((plant) => [plant.id, plant.modified, needsSplitPrompt(plant), Boolean(plant.identification)]);
  renderIfChanged(getElement("plants"), [rowKeys, modelState.version], () => plants.length && createPlantList(plants));
  renderIfChanged(getElement("notebook-footer"), [plants.length, exportedPlants.map((plant) => plant.id), isPersistent], () => plants.length && createElement("div.stack", {},
    createElement("p.muted", {}, `The notebook is only in this browser${isPersistent ? "" : ", which may clear it when space runs low"}. Export it after each day.`),
    exportedPlants.length && createButton(`Delete ${formatCount(exportedPlants.length, "exported plant")}`, () => confirmExportedDeletion(exportedPlants), "danger")));
  renderExportButton();
  navigator.storage?.persisted().then((value) => {
    if (value !== isPersistent) notifyChange();
    isPersistent = value;
  });
}

function renderExportButton() {
  getElement("export").disabled = !countPlants() || exportProgress !== null;
  getElement("export").lastChild.textContent = exportProgress === null ? "Export notebook" : `Exporting… ${Math.round(100 * exportProgress)}%`;
}

function setExportProgress(fraction) {
  exportProgress = fraction;
  renderExportButton();
}

getElement("export").onclick = async () => {
  clearMessage();
  setExportProgress(0);
  try {
    await loadPlants(); // a frozen tab misses the other tabs' messages
    const plants = listPlants().reverse(), archive = await createArchive(plants, setExportProgress);
    downloadBlob(archive, archive.name);
    showMessage(`Look in your downloads for ${archive.name} (${formatCount(plants.length, "plant")}, ${formatBytes(archive.size)}).`);
    await markExported(plants).catch(console.warn); // with full storage, the download must still be reported
  } finally {
    setExportProgress(null);
  }
};
