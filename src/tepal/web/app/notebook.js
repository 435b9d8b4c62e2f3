// The notebook: plants in IndexedDB, mirrored in memory and synchronized between tabs.
//
// A plant is {id, time, modified, isExported, photos, identification, correction, note}.
// A photo is {id, name, extension, addedTime, captureTime, isOldFile, exifPosition, position, organ, isNamed}.
// `isOldFile` means that it has no `captureTime`, and that its file's modification time is long before `addedTime`.
// Its `position` is the browser's, and `isNamed` means that the plant had it when the user chose `correction`.
// An identification is {inputKey, modelId, answer, confidence, unknownReason, outlierId, candidates, photoErrors}.

import { DATABASE_NAME, awaitRequest, runTransaction } from "./database.js";
import { notifyChange } from "./events.js";
import { formatLocalIsoTime } from "./format.js";

export const MAX_PHOTOS = 5;
const plantsById = new Map();
const channel = new BroadcastChannel(DATABASE_NAME);

export const getPlant = (id) => plantsById.get(id);
export const countPlants = () => plantsById.size;
/** Return all plants, the latest first. */
export const listPlants = () => [...plantsById.values()].sort((first, second) => second.photos[0].addedTime - first.photos[0].addedTime);
export const readOriginal = (photoId) => runTransaction("readonly", ({ originals }) => awaitRequest(originals.get(photoId)));
export const readThumbnail = (photoId) => runTransaction("readonly", ({ thumbnails }) => awaitRequest(thumbnails.get(photoId)));

/** Return a version 4 UUID. `crypto.randomUUID` needs a secure context, which HTTP on a LAN is not. */
export function createUuid() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  bytes[6] = bytes[6] & 0x0f | 0x40;
  bytes[8] = bytes[8] & 0x3f | 0x80;
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

export async function loadPlants() {
  const allPlants = await runTransaction("readonly", ({ plants }) => awaitRequest(plants.getAll()));
  plantsById.clear();
  for (const plant of allPlants) plantsById.set(plant.id, plant);
  notifyChange();
}

/** Store `changes`, pairs of an id and a plant, in `plantsById`. A missing plant is deleted. */
function applyChanges(changes) {
  for (const [id, plant] of changes) {
    if (plant) plantsById.set(id, plant);
    else plantsById.delete(id);
  }
  notifyChange();
}

channel.onmessage = async ({ data: ids }) => applyChanges(await runTransaction("readonly", ({ plants }) =>
  Promise.all(ids.map(async (id) => [id, await awaitRequest(plants.get(id))]))));

/** Return the entry of `plant` in notebook.json, without `modified`. */
export function describePlant(plant) {
  const { latitude = null, longitude = null, accuracy = null } = plant.photos.find((photo) => photo.position)?.position ?? {};
  const { answer, confidence = null, isSamePlant } = plant.identification ?? {};
  return {
    id: plant.id,
    time: plant.time,
    latitude,
    longitude,
    accuracy,
    photos: plant.photos.map(({ id, extension, name, isOldFile }) => ({ id, file: `photos/${id}.${extension}`, name, isOldFile })),
    answer: answer ? { name: answer.name, rank: answer.rank, confidence } : null,
    correction: plant.correction,
    hasUncheckedPhotos: Boolean(plant.correction) && !isSamePlant && plant.photos.some((photo) => !photo.isNamed),
    note: plant.note,
  };
}

/**
 * Call `edit(plants, stores)` with the stored plants of `ids`, and save them in the same transaction.
 * An id that is not stored gives a plant without photos, and a plant left without photos is deleted.
 */
async function editPlants(ids, edit) {
  const changes = await runTransaction("readwrite", async (stores) => {
    const storedPlants = await Promise.all(ids.map((id) => awaitRequest(stores.plants.get(id))));
    const plants = storedPlants.map((plant, index) => plant ?? { id: ids[index], photos: [], identification: null, correction: null, note: "" });
    const listPhotoIds = () => plants.flatMap((plant) => plant.photos.map((photo) => photo.id));
    const serializePlant = (plant) => JSON.stringify(describePlant(plant));
    const previousPhotoIds = listPhotoIds(), previousEntries = plants.map(serializePlant);
    edit(plants, stores);
    const photoIds = new Set(listPhotoIds());
    for (const id of previousPhotoIds.filter((photoId) => !photoIds.has(photoId))) {
      stores.originals.delete(id);
      stores.thumbnails.delete(id);
    }
    return plants.map((plant, index) => {
      if (!plant.photos.length) {
        stores.plants.delete(plant.id);
        return [plant.id, null];
      }
      if (serializePlant(plant) !== previousEntries[index]) {
        // An import keeps the entry with the latest `modified`, so it must increase even if the clock is set back.
        plant.modified = new Date(Math.max(Date.now(), Date.parse(plant.modified) + 1 || 0)).toISOString();
        plant.isExported = false;
      }
      stores.plants.put(plant);
      return [plant.id, plant];
    });
  });
  applyChanges(changes);
  channel.postMessage(ids);
}

/** Call `edit(plant)` and save the result. It does nothing if the plant has been deleted. */
export const updatePlant = (id, edit) => editPlants([id], ([plant]) => edit(plant));

export const updatePhoto = (photoId, values) => {
  const hasId = (photo) => photo.id === photoId, owner = listPlants().find((plant) => plant.photos.some(hasId));
  return owner && updatePlant(owner.id, (plant) => Object.assign(plant.photos.find(hasId) ?? {}, values));
};

/** Replace the photos of `plant`, and discard the identification, which must never be shown with other photos. */
function setPhotos(plant, photos) {
  if (photos.length && photos[0] !== plant.photos[0]) plant.time = formatLocalIsoTime(new Date(photos[0].addedTime));
  Object.assign(plant, { photos, identification: null });
}

/** Append `entries`, each `{photo, original, thumbnail}`, to a plant, which is created if it does not exist. */
export const addPhotos = (plantId, entries) => editPlants([plantId], ([plant], { originals, thumbnails }) => {
  if (plant.photos.length + entries.length > MAX_PHOTOS) throw new Error("This plant already has five photos.");
  for (const { photo, original, thumbnail } of entries) {
    originals.put(original, photo.id);
    if (thumbnail) thumbnails.put(thumbnail, photo.id);
  }
  setPhotos(plant, [...plant.photos, ...entries.map((entry) => entry.photo)]);
});

export const removePhoto = (plantId, photoId) =>
  updatePlant(plantId, (plant) => setPhotos(plant, plant.photos.filter((photo) => photo.id !== photoId)));

/**
 * Separate a photo from the plant's others, and resolve to the id of the new plant, or to null if they are already separate.
 * The name and the note stay with the photos that were named, or else with the first photo.
 */
export async function splitPlant(plantId, photoId) {
  const newId = createUuid();
  await editPlants([plantId, newId], ([source, target]) => {
    const outliers = source.photos.filter((photo) => photo.id === photoId), others = source.photos.filter((photo) => photo.id !== photoId);
    if (!outliers.length || !others.length) return; // as after a double tap
    const isAnchor = (photo) => source.correction ? photo.isNamed : photo === source.photos[0];
    const [remaining, moved] = outliers.some(isAnchor) && !others.some(isAnchor) ? [outliers, others] : [others, outliers];
    setPhotos(source, remaining);
    setPhotos(target, moved);
  });
  return getPlant(newId) ? newId : null;
}

export const setCorrection = (plantId, correction) => updatePlant(plantId, (plant) => {
  plant.correction = correction;
  for (const photo of plant.photos) photo.isNamed = true;
});

export const deletePlant = (id) => updatePlant(id, (plant) => setPhotos(plant, []));

/** Delete those plants of `ids` that have not changed since their export. */
export const deleteExportedPlants = (ids) => editPlants(ids, (plants) => {
  for (const plant of plants) if (plant.isExported) setPhotos(plant, []);
});

/** Set `isExported` on each plant that has not been modified since its entry in `snapshots`. */
export const markExported = (snapshots) => editPlants(snapshots.map((plant) => plant.id), (plants) => {
  for (const [index, plant] of plants.entries()) plant.isExported ||= plant.modified === snapshots[index].modified;
});
