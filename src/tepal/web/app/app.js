// The entry point: it connects the routes, the action bar and the views.

import { renderBanners } from "./banners.js";
import { clearMessage, showMessage } from "./dialogs.js";
import { createElement, getElement, renderIfChanged } from "./dom.js";
import { addChangeListener, notifyChange } from "./events.js";
import { cancelHeatMaps } from "./evidence-view.js";
import { retryFailures, scheduleIdentification } from "./identifier.js";
import { importFiles } from "./intake.js";
import { loadModel, modelState } from "./model.js";
import { createPlantRow, renderNotebook } from "./notebook-view.js";
import { MAX_PHOTOS, countPlants, createUuid, getPlant, listPlants, loadPlants } from "./notebook.js";
import { renderPlant } from "./plant-view.js";
import { getPlantUrl, getRoute, navigateTo } from "./router.js";
import { renderSpecies, renderSpeciesList } from "./species-view.js";

const TABS_BY_VIEW = { start: "identify", plant: "identify", notebook: "notebook", "species-list": "species", species: "species" };
const ACTIONS_BY_VIEW = { start: "photo", plant: "photo", notebook: "notebook", "species-list": "species-list", species: "species" };
const main = document.querySelector("main"), scrollOffsetsByUrl = new Map();
const isTouchScreen = matchMedia("(pointer: coarse)").matches;
let renderedUrl = null, renderedView = null, pendingImport = Promise.resolve(), pendingImportCount = 0, newPlantId = createUuid();

function getVisiblePlant() {
  const { name, parameter } = getRoute();
  return name === "plant" ? getPlant(parameter) : undefined;
}

function renderStart() {
  const { model, error, isOfflineReady } = modelState, [latestPlant] = listPlants();
  const status = model && [model.title, `${model.species.length.toLocaleString("en")} species`, isOfflineReady && "works offline"];
  getElement("model-status").textContent = status ? status.filter(Boolean).join(" · ") : error ? "You can still save plants. They will be identified later." : "Loading…";
  renderIfChanged(getElement("previous-plant"), [latestPlant, modelState.version], () => latestPlant && createElement("div.card", {},
    createElement("h2.muted", {}, "Last plant, saved"), createPlantRow(latestPlant)));
}

function renderPhotoActions(plant) {
  const isFull = plant?.photos.length === MAX_PHOTOS, isBusy = pendingImportCount > 0;
  const labels = {
    "take-photo": isFull ? "5 of 5" : plant ? "Add photo" : "Take a photo",
    "choose-photos": isTouchScreen ? "Gallery" : plant ? "Add photos" : "Choose photos",
  };
  for (const [id, label] of Object.entries(labels)) {
    const button = getElement(id), isMain = id === (isTouchScreen ? "take-photo" : "choose-photos");
    button.lastChild.textContent = isMain && isBusy ? "Saving…" : label;
    button.disabled = isFull;
    button.classList.toggle("primary", isMain && !plant);
  }
  getElement("next-plant").hidden = !plant;
  getElement("photo-actions").classList.toggle("has-plant", Boolean(plant));
}

function switchView(view) {
  scrollOffsetsByUrl.set(renderedUrl, main.scrollTop);
  cancelHeatMaps();
  for (const section of main.querySelectorAll("section")) section.hidden = section.id !== `${view}-view`;
  for (const bar of document.querySelectorAll(".actions")) bar.hidden = bar.id !== `${ACTIONS_BY_VIEW[view]}-actions`;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.id === `${TABS_BY_VIEW[view]}-tab` ? "page" : null;
}

function renderApp() {
  const { name, parameter } = getRoute(), plant = getVisiblePlant();
  const view = plant ? "plant" : name === "notebook" ? name : name === "species" ? (parameter ? name : "species-list") : "start";
  const isNavigation = location.hash !== renderedUrl || view !== renderedView;
  if (isNavigation) switchView(view);
  ({
    start: renderStart,
    plant: () => renderPlant(plant),
    notebook: renderNotebook,
    "species-list": renderSpeciesList,
    species: () => renderSpecies(parameter),
  })[view]();
  renderBanners(Boolean(plant && !plant.identification));
  renderPhotoActions(plant);
  getElement("plant-count").textContent = countPlants() || "";
  if (isNavigation) {
    if (renderedView) getElement(`${view}-view`).querySelector("h1")?.focus({ preventScroll: true });
    main.scrollTop = (view === "notebook" || view === "species-list" || renderedView === "species") && scrollOffsetsByUrl.get(location.hash) || 0;
    [renderedUrl, renderedView] = [location.hash, view];
  }
  scheduleIdentification(plant?.id);
}

/** Add `files` to the visible plant, or else to a new one. Imports run in order. */
function addFiles(files, isFromCamera) {
  if (!files.length) return;
  const plantId = getVisiblePlant()?.id ?? newPlantId, url = location.hash;
  pendingImportCount++;
  notifyChange();
  pendingImport = pendingImport.then(async () => {
    const isSaved = await importFiles(plantId, files, { isFromCamera }).catch(reportError);
    pendingImportCount--;
    if (isSaved && plantId === newPlantId) newPlantId = createUuid();
    if (isSaved && location.hash === url && url !== getPlantUrl(plantId)) navigateTo(getPlantUrl(plantId));
    if (isSaved) main.scrollTop = 0;
    notifyChange();
  });
}

for (const [buttonId, inputId] of [["take-photo", "camera-input"], ["choose-photos", "file-input"]]) {
  const input = getElement(inputId);
  getElement(buttonId).onclick = () => input.click();
  input.onchange = () => {
    addFiles([...input.files], inputId === "camera-input");
    input.value = "";
  };
}

for (const eventType of ["dragover", "dragleave", "drop"]) {
  addEventListener(eventType, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dragging", eventType === "dragover");
    if (eventType === "drop") addFiles([...event.dataTransfer.files], false);
  });
}

getElement("next-plant").onclick = () => {
  clearMessage();
  navigateTo("#/");
};
getElement("back").onclick = () => scrollOffsetsByUrl.size > 1 ? history.back() : navigateTo("#/species");
getElement("species-search").oninput = () => {
  renderSpeciesList();
  main.scrollTop = 0;
};
addEventListener("hashchange", clearMessage);
addEventListener("unhandledrejection", ({ reason }) => showMessage(reason?.message ?? String(reason)));
addEventListener("online", retryFailures);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  loadPlants();
  retryFailures();
});

loadModel();
loadPlants().finally(() => {
  addChangeListener(renderApp);
  notifyChange();
});
