// Routes in the URL fragment: #/, #/plant/ID, #/notebook, #/species and #/species/NAME.

import { notifyChange } from "./events.js";

export const getPlantUrl = (id) => `#/plant/${id}`;
export const getSpeciesUrl = (name) => `#/species/${encodeURIComponent(name.toWellFormed())}`;

/** Return the route's `name` and its decoded `parameter`, each of which may be empty. */
export function getRoute() {
  const [, name = "", parameter = ""] = location.hash.split("/");
  return { name, parameter: new URLSearchParams(`value=${parameter}`).get("value") };
}

export function navigateTo(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  notifyChange();
}

addEventListener("hashchange", notifyChange);
