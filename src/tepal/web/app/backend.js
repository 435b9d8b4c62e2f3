// The backend of `tepal serve`: inference runs on the server. `tepal export --app` replaces this file.

import { decodeImage, encodeJpeg } from "./images.js";

const KEY_STORAGE_NAME = `tepal-key:${new URL(".", location.href).pathname}`;
const MIN_UPLOAD_SIDE = 672, MIN_RESIZED_BYTES = 500_000, UPLOAD_QUALITY = 0.92;
const MODEL_TIMEOUT_MS = 15_000, IDENTIFY_TIMEOUT_MS = 25_000, HEAT_MAP_TIMEOUT_MS = 180_000;
const MIN_UPLOAD_BYTES_PER_MS = 50; // extends a timeout by the duration of a slow upload
const uploadsByPhoto = new WeakMap();
let uploadSide = MIN_UPLOAD_SIDE;

export const setKey = (key) => localStorage.setItem(KEY_STORAGE_NAME, key);

/** Move the API key from the URL fragment to localStorage. */
function storeFragmentKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return false;
  setKey(key);
  history.replaceState(null, "", location.pathname);
  return true;
}

async function createResponseError(response, key) {
  if (response.status === 401) {
    const message = key ? "The server did not accept the key. It may have been restarted with a new one." : "This server needs its key.";
    return Object.assign(new Error(message), { needsKey: true });
  }
  const problem = await response.json().catch(() => ({}));
  if (problem.imageIndex === undefined) return new Error(problem.message ?? `The server has a problem (error ${response.status}).`);
  const message = problem.message.includes("smaller copy") ? "It is too large. Choose a smaller copy." : "The file is damaged or incomplete.";
  return Object.assign(new Error(message), { photoIndex: problem.imageIndex });
}

/** Return the response body as a Blob. With `fields`, a list of name and value pairs, the method is POST. */
async function sendRequest(path, { fields, signal, timeoutMs }) {
  const url = new URL(path, location.href), key = localStorage.getItem(KEY_STORAGE_NAME);
  if (key) url.searchParams.set("api-key", key);
  const body = fields && new FormData();
  for (const [name, value] of fields ?? []) {
    if (value instanceof Blob) {
      body.append(name, value, "photo");
      timeoutMs += Math.ceil(value.size / MIN_UPLOAD_BYTES_PER_MS);
    } else body.append(name, value);
  }
  const timeoutSignal = AbortSignal.timeout(timeoutMs);
  let response;
  try {
    response = await fetch(url, { method: body ? "POST" : "GET", body, signal: AbortSignal.any([timeoutSignal, signal].filter(Boolean)) });
    if (response.ok) return await response.blob();
  } catch {
    signal?.throwIfAborted();
    const cause = timeoutSignal.aborted ? "The server is not answering." : "The server cannot be reached.";
    throw new Error(`${cause} Check that it is running, and that you are on its network.`);
  }
  throw await createResponseError(response, key);
}

const requestJson = async (path, options) => JSON.parse(await (await sendRequest(path, options)).text());

/**
 * Return `photo` with its shorter side reduced to at least `uploadSide`, or unchanged if it is small or the browser cannot decode it.
 * The factor is a power of two, as in the server's JPEG decoder, so that the final resize starts from similar pixels.
 */
async function resizeForUpload(photo) {
  const bitmap = photo.size >= MIN_RESIZED_BYTES && await decodeImage(photo);
  if (!bitmap) return photo;
  const side = Math.min(bitmap.width, bitmap.height);
  const resized = await encodeJpeg(bitmap, side / 2 ** Math.floor(Math.log2(side / uploadSide)), UPLOAD_QUALITY);
  return resized && resized.size < photo.size ? resized : photo;
}

async function getUpload(photo) {
  if (!uploadsByPhoto.has(photo)) uploadsByPhoto.set(photo, await resizeForUpload(photo));
  return uploadsByPhoto.get(photo);
}

export async function loadModel() {
  const model = await requestJson("app-model", { timeoutMs: MODEL_TIMEOUT_MS });
  uploadSide = Math.max(MIN_UPLOAD_SIDE, 2 * model.inputSize);
  return { ...model, hasHeatMaps: true, isOnDevice: false };
}

export async function identify(photos, { latitude, longitude, organs = [], signal } = {}) {
  const fields = organs.map((organ) => ["organs", organ]);
  if (Number.isFinite(latitude)) fields.push(["latitude", latitude], ["longitude", longitude]);
  for (const photo of photos) fields.push(["images", await getUpload(photo)]); // sequential, to bound the memory
  const path = "v2/identify/all?no-reject=true&include-related-images=true&nb-results=20";
  const identification = await requestJson(path, { fields, signal, timeoutMs: IDENTIFY_TIMEOUT_MS });
  // Behind a proxy, the server may not know its public URL.
  for (const { url } of identification.results.flatMap((result) => result.images)) url.m = `pictures/${url.m.split("/").pop()}`;
  return identification;
}

export async function getHeatMap(photo, speciesName, { signal } = {}) {
  const fields = [["images", await getUpload(photo)], ["species", speciesName]];
  return sendRequest("heat-map", { fields, signal, timeoutMs: HEAT_MAP_TIMEOUT_MS });
}

storeFragmentKey();
addEventListener("hashchange", () => {
  if (storeFragmentKey()) location.reload();
});
