// The page of one plant: its photos, answer, position and note.

import { createAnswer } from "./answer-view.js";
import { confirmDeletion } from "./dialogs.js";
import { createButton, createElement, createIcon, getElement, renderIfChanged } from "./dom.js";
import { createEvidence } from "./evidence-view.js";
import { formatCount, formatDate, formatPosition, formatTime } from "./format.js";
import { getFailure } from "./identifier.js";
import { modelState } from "./model.js";
import { deletePlant, updatePlant } from "./notebook.js";
import { confirmPhotoRemoval, openPhoto } from "./photo-actions.js";
import { createPictureButton, createThumbnail } from "./pictures.js";
import { fixStates, getPlantPosition, getPlantTime, isCapturedEarlier, recordPosition } from "./position.js";
import { navigateTo } from "./router.js";

const noteField = getElement("note");
let visiblePlant = null, pendingNoteCount = 0;

function renderPhotos(plant) {
  const { photoErrors = {}, outlierId } = plant.identification ?? {}, photoIds = plant.photos.map((photo) => photo.id);
  renderIfChanged(getElement("photos"), photoIds, () => plant.photos.map((photo, index) => createElement("li", {},
    createPictureButton(createThumbnail(photo), `Photo ${index + 1}: ${photo.name}`, () => openPhoto(visiblePlant, visiblePlant.photos[index])))));
  for (const [index, { dataset }] of getElement("photos").querySelectorAll("button").entries()) {
    if (photoErrors[photoIds[index]]) dataset.badge = "!";
    else if (photoIds[index] === outlierId) dataset.badge = "?";
    else delete dataset.badge;
  }
  renderIfChanged(getElement("photo-errors"), [photoIds, photoErrors], () => plant.photos.map((photo, index) => photoErrors[photo.id] &&
    createElement("li.card.warning", {}, createElement("div.inline", {},
      createElement("div", {}, createElement("b", {}, `Photo ${index + 1} was not used. `), photoErrors[photo.id]),
      createButton("Remove", () => confirmPhotoRemoval(visiblePlant, photo))))));
}

/** Return the `text` about the position of `plant`, and the `photoId` for which the user may request one. */
function describePosition(plant) {
  const position = getPlantPosition(plant), states = plant.photos.map((photo) => fixStates.get(photo.id));
  if (position) return { text: formatPosition(position) };
  if (states.includes("pending")) return { text: "Finding your position…" };
  const photoId = plant.photos.find((photo) => !isCapturedEarlier(photo))?.id;
  if (!photoId) return { text: "No position: the photo was taken earlier, and does not say where." };
  if (!isSecureContext) return { text: "No position: the browser gives one only to https addresses." };
  if (states.includes("denied")) return { text: "No position. Allow location for this site in the browser's settings.", photoId };
  return { text: states.includes("unavailable") ? "No position was found." : "No position. Are you at the plant now?", photoId };
}

export function renderPlant(plant) {
  const isOtherPlant = plant.id !== visiblePlant?.id, time = getPlantTime(plant);
  visiblePlant = plant;
  getElement("plant-time").textContent = formatDate(time) === formatDate(Date.now()) ? `Today, ${formatTime(time)}` : formatDate(time);
  renderPhotos(plant);
  const key = [plant.id, plant.photos.length, plant.identification, plant.correction, modelState.version];
  renderIfChanged(getElement("answer"), [key, getFailure(plant)?.message, modelState.error?.message], () => createAnswer(plant));
  renderIfChanged(getElement("evidence"), key, () => createEvidence(plant));
  const { text, photoId } = describePosition(plant);
  getElement("saved-status").textContent = text.startsWith("No position") ? "Saved, no position" : "Saved";
  renderIfChanged(getElement("position"), [text, photoId], () => createElement("div.inline", {},
    createIcon("pin"), createElement("div", {}, text), photoId && createButton("I am here", () => recordPosition([photoId]))));
  // While a save is pending, the field is newer than the stored note.
  if ((isOtherPlant || !pendingNoteCount) && noteField.value !== plant.note) noteField.value = plant.note;
}

noteField.oninput = async () => {
  const note = noteField.value;
  pendingNoteCount++;
  try {
    await updatePlant(visiblePlant.id, (plant) => Object.assign(plant, { note }));
  } finally {
    pendingNoteCount--;
  }
};

getElement("delete-plant").onclick = async () => {
  const { id, photos, isExported } = visiblePlant;
  const text = `Its ${formatCount(photos.length, "photo")}, name and note will be erased from this device.${isExported ? "" : " They have not been exported."}`;
  if (!await confirmDeletion("Delete this plant?", text, "Delete")) return;
  await deletePlant(id);
  navigateTo("#/notebook", { replace: true });
};
