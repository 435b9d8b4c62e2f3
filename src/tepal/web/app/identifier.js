// Identify the saved plants that lack an up-to-date identification, one at a time and the visible plant first.

import * as backend from "./backend.js";
import { notifyChange } from "./events.js";
import { loadModel, modelState } from "./model.js";
import { getPlant, listPlants, readOriginal, updatePlant } from "./notebook.js";
import { getPlantPosition } from "./position.js";

const MAX_CANDIDATES = 5, MAX_CACHED_ORIGINALS = 10;
/** The `{inputKey, error}` of the last failure, by plant id. */
const failures = new Map();
/** The most similar examples by species name, by input key. They are not stored, because their URLs expire. */
const examplesByInputKey = new Map();
const originalsByPhotoId = new Map();
let activeJob = null;

/** Return a string that changes with everything that the identification of `plant` depends on, except the model. */
function computeInputKey(plant) {
  const { latitude, longitude } = getPlantPosition(plant) ?? {};
  return JSON.stringify([plant.photos.map(({ id, organ }) => [id, organ]), latitude, longitude]);
}

/** Return whether the `inputKey` of an identification or a job still describes `plant`. */
function isCurrent(inputKey, plant) {
  if (!inputKey || !plant) return false;
  const currentKey = computeInputKey(plant);
  if (inputKey === currentKey) return true;
  const serializePhotos = (key) => JSON.stringify(JSON.parse(key)[0]);
  return modelState.model?.usesPosition === false && serializePhotos(inputKey) === serializePhotos(currentKey);
}

export function getFailure(plant) {
  const failure = failures.get(plant.id);
  return isCurrent(failure?.inputKey, plant) ? failure.error : null;
}

export const getSimilarExamples = (plant, speciesName) => examplesByInputKey.get(plant.identification.inputKey)?.get(speciesName);

/** Resolve to the same Blob for a recently used `photoId`, so that backends can cache by identity. */
export async function getOriginal(photoId) {
  const original = originalsByPhotoId.get(photoId) ?? await readOriginal(photoId);
  originalsByPhotoId.delete(photoId);
  originalsByPhotoId.set(photoId, original);
  if (originalsByPhotoId.size > MAX_CACHED_ORIGINALS) originalsByPhotoId.delete(originalsByPhotoId.keys().next().value);
  return original;
}

/** Return the results to show: for a genus or family answer, only its species. */
function selectResults({ answer, results }) {
  const isHigherRank = answer.rank === "genus" || answer.rank === "family";
  return results.filter(({ species }) => !isHigherRank || species[answer.rank].scientificName === answer.name).slice(0, MAX_CANDIDATES);
}

/** Resolve to the identification of `plant`, from those of its photos that the backend can read. */
async function identifyPlant(plant, inputKey, signal) {
  const photos = [...plant.photos], photoErrors = {}, { latitude, longitude } = getPlantPosition(plant) ?? {};
  const identification = { inputKey, modelId: modelState.model.id, answer: null, candidates: [], photoErrors };
  while (photos.length) {
    const originals = await Promise.all(photos.map((photo) => getOriginal(photo.id)));
    try {
      const response = await backend.identify(originals, { latitude, longitude, organs: photos.map((photo) => photo.organ), signal });
      const { answer, confidence, unknownReason, outlierIndex } = response, results = selectResults(response);
      examplesByInputKey.set(inputKey, new Map(results.map(({ species, images = [] }) =>
        [species.scientificName, images.map((image) => ({ ...image, url: image.url.m }))])));
      const candidates = results.map(({ species, score }) => ({ name: species.scientificName, commonName: species.commonNames?.[0], score }));
      return { ...identification, answer, confidence, unknownReason, outlierId: photos[outlierIndex]?.id, candidates };
    } catch (error) {
      if (!photos[error.photoIndex]) throw error;
      photoErrors[photos.splice(error.photoIndex, 1)[0].id] = error.message;
    }
  }
  return identification;
}

async function runJob(plant) {
  const inputKey = computeInputKey(plant), controller = new AbortController();
  activeJob = { plantId: plant.id, inputKey, controller };
  try {
    const identification = await identifyPlant(plant, inputKey, controller.signal);
    await updatePlant(plant.id, (stored) => {
      if (isCurrent(inputKey, stored)) stored.identification = identification;
    });
    if (failures.size) retryFailures(); // the backend works again
  } catch (error) {
    if (!controller.signal.aborted) failures.set(plant.id, { inputKey, error });
  } finally {
    activeJob = null;
    notifyChange();
  }
}

/** Start the next job, or abort the active one if its plant has changed. Call it after each state change. */
export function scheduleIdentification(visiblePlantId) {
  if (activeJob) {
    if (!isCurrent(activeJob.inputKey, getPlant(activeJob.plantId))) activeJob.controller.abort();
    return;
  }
  if (!modelState.model || modelState.isLoading) return;
  const isPending = (plant) => plant && !isCurrent(plant.identification?.inputKey, plant) && !getFailure(plant);
  const plant = [getPlant(visiblePlantId)].find(isPending) ?? listPlants().find(isPending);
  if (plant) runJob(plant);
}

/** Retry whatever has failed. A server may have been restarted with another model, so its description is loaded again. */
export function retryFailures() {
  if (modelState.error || (failures.size && !modelState.model.isOnDevice)) loadModel();
  failures.clear();
  notifyChange();
}

export const identifyAgain = (plantId) => updatePlant(plantId, (plant) => Object.assign(plant, { identification: null }));
