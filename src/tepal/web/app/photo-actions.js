// The viewer of one of the user's photos, with the actions on it.

import { confirmDeletion, openDialog, showNotice } from "./dialogs.js";
import { createButton, createElement } from "./dom.js";
import { modelState } from "./model.js";
import { removePhoto, splitPlant, updatePhoto } from "./notebook.js";
import { createPhotoPane } from "./pictures.js";
import { getPlantUrl, navigateTo } from "./router.js";

const ORGAN_LABELS = { auto: "Any part", flower: "Flower", leaf: "Leaf", fruit: "Fruit", bark: "Bark or stem", habit: "Whole plant", scan: "Leaf on a sheet" };

export async function splitOffPhoto(plant, photo) {
  const newId = await splitPlant(plant.id, photo.id);
  if (!newId) return;
  navigateTo(getPlantUrl(newId));
  showNotice("This is a new plant. The other is in the notebook.");
}

export async function confirmPhotoRemoval(plant, photo) {
  const consequence = plant.photos.length === 1 ? "It is the only photo, so the plant and its note go too." : "The plant keeps its other photos.";
  const isConfirmed = await confirmDeletion("Remove this photo?", `${consequence} A photo taken in the app may have no other copy.`, "Remove");
  if (isConfirmed) await removePhoto(plant.id, photo.id);
}

function createOrganSelect(photo) {
  const options = Object.entries(ORGAN_LABELS).map(([value, label]) => createElement("option", { value, selected: value === photo.organ }, label));
  return createElement("label", {}, "This photo shows", createElement("select", { onchange: ({ target }) => updatePhoto(photo.id, { organ: target.value }) }, options));
}

export async function openPhoto(plant, photo) {
  const action = await openDialog("dialog.viewer", photo.name, (close) => [
    createElement("div.panes", {}, createPhotoPane(photo, photo.name)),
    modelState.model?.usesOrgans && createOrganSelect(photo),
    createElement("div.buttons", {},
      createButton("Remove", () => close(confirmPhotoRemoval), "danger"),
      plant.photos.length > 1 && createButton("It is another plant", () => close(splitOffPhoto))),
    Object.assign(createButton("Close", () => close(), "primary"), { autofocus: true }),
  ]);
  await action?.(plant, photo);
}
