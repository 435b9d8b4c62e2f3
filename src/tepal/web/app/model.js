// The state of the backend's model, and the search among its species.

import * as backend from "./backend.js";
import { notifyChange } from "./events.js";
import { normalizeSearchText } from "./format.js";

/** `version` changes with `model`. An `error` beside a `model` means that the model could not be refreshed. */
export const modelState = { model: null, version: 0, error: null, isLoading: false, progress: null, isOfflineReady: false, update: null };
let speciesByName = new Map(), searchTexts = [];

function updateState(values) {
  Object.assign(modelState, values);
  notifyChange();
}

export async function loadModel() {
  if (modelState.isLoading) return;
  updateState({ isLoading: true, error: null, progress: null });
  try {
    const model = await backend.loadModel({ onProgress: (progress) => updateState({ progress }) });
    const collator = new Intl.Collator("en"), species = model.species.toSorted((first, second) => collator.compare(first.name, second.name));
    speciesByName = new Map(species.map((entry) => [entry.name, entry]));
    searchTexts = species.map(({ name, commonName, family, synonyms }) => normalizeSearchText([name, commonName, family, synonyms].join(" ")));
    updateState({ model: { ...model, species }, version: modelState.version + 1, isLoading: false });
  } catch (error) {
    updateState({ error, isLoading: false });
  }
}

export const findSpecies = (name) => speciesByName.get(name);

/** Return the species whose names, family or synonyms contain every word of `query`. */
export function searchSpecies(query) {
  const words = normalizeSearchText(query).split(/\s+/);
  return modelState.model?.species.filter((_, index) => words.every((word) => searchTexts[index].includes(word))) ?? [];
}

addEventListener("offline-ready", () => updateState({ isOfflineReady: true }));
addEventListener("update-ready", ({ detail }) => updateState({ update: detail?.activate ?? (() => location.reload()) }));
