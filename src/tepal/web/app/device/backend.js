// The backend of `tepal export --app`: inference runs on the device. The export puts these files beside the UI's.

import { DecisionPolicy } from "./decision-policy.js";
import { findNeighbours } from "./exemplars.js";
import { APP_URL, loadFile } from "./file-cache.js";
import { enableOfflineUse } from "./offline.js";

const MAX_RESULTS = 20;
const DOWNLOAD_ERROR = "The model could not be downloaded. Connect to a network once, and try again.";
const predictionsByPhoto = new WeakMap();
/** The loaded `description` (model.json), `blobs`, `policy` and `pictures`. */
let model = null;
/** A promise of the function that calls the worker, or null if the worker must be started. */
let workerCaller = null;

/** Resolve to a Blob for each entry of `partsByName`, which lists the files that hold its consecutive parts. */
async function downloadBlobs(partsByName, onProgress) {
  const totalBytes = Object.values(partsByName).flat().reduce((total, part) => total + part.size, 0);
  let loadedBytes = 0;
  async function loadPart(part) {
    const blob = await (await loadFile(part)).blob();
    onProgress((loadedBytes += part.size) / totalBytes);
    return blob;
  }
  const entries = Object.entries(partsByName).map(async ([name, parts]) => [name, new Blob(await Array.fromAsync(parts, loadPart))]);
  return Object.fromEntries(await Promise.all(entries));
}

/** Resolve to a function that calls a method of a new worker. After any failure but a photo's, the next call starts another. */
async function startWorker() {
  const worker = new Worker(new URL("inference-worker.js", import.meta.url), { type: "module" });
  const failure = Promise.withResolvers();
  function stopWorker(cause) {
    worker.terminate();
    workerCaller = null;
    failure.reject(new Error(`The model cannot run in this browser, perhaps for lack of memory (${cause}). Close other apps, and try again.`));
  }
  worker.onerror = (event) => stopWorker(event.message ?? "its script did not load");
  const callWorker = (method, input) => new Promise((resolve, reject) => {
    const { port1, port2 } = new MessageChannel();
    failure.promise.catch(reject);
    port1.onmessage = ({ data: { output, error } }) => {
      port1.close();
      if (!error) resolve(output);
      else if (error.isPhotoError) reject(Object.assign(new Error(), error));
      else stopWorker(error.message);
    };
    worker.postMessage({ method, input }, [port2]);
  });
  const { description: { inputSize, exemplars }, blobs } = model;
  await callWorker("load", { blobs, inputSize, exemplars });
  return callWorker;
}

const getWorkerCaller = () => workerCaller ??= startWorker();

/** Return the `{url, author, license, citation}` of an exemplar's picture. Its object URL is created on first use. */
function createPicture({ start, stop, ...credit }, picturesBlob) {
  let objectUrl;
  return {
    ...credit,
    get url() {
      return objectUrl ??= URL.createObjectURL(picturesBlob.slice(start, stop, "image/jpeg"));
    },
  };
}

async function downloadModel(onProgress) {
  try {
    const description = await (await fetch(`${APP_URL}model.json`, { cache: "no-cache" })).json();
    const blobs = await downloadBlobs(description.files, onProgress);
    const pictures = description.pictures.map((entry) => entry && createPicture(entry, blobs.pictures));
    return { description, blobs, pictures, policy: new DecisionPolicy(description.policy) };
  } catch (cause) {
    throw new Error(DOWNLOAD_ERROR, { cause });
  } finally {
    enableOfflineUse(); // any earlier, the service worker would download the same files in parallel
  }
}

export async function loadModel({ onProgress = () => {} } = {}) {
  model ??= await downloadModel(onProgress);
  await getWorkerCaller();
  const { description: { id, title, species, policy }, pictures } = model;
  return {
    id,
    title,
    species: species.map((entry) => ({ ...entry, examples: entry.examples.map((index) => pictures[index]) })),
    hasHeatMaps: false,
    isOnDevice: true,
    usesPosition: Boolean(policy.geographicPrior),
  };
}

async function predictPhoto(photo, photoIndex) {
  try {
    if (!predictionsByPhoto.has(photo)) predictionsByPhoto.set(photo, await (await getWorkerCaller())("predict", photo));
    return predictionsByPhoto.get(photo);
  } catch (error) {
    throw error.isPhotoError ? Object.assign(error, { photoIndex }) : error;
  }
}

/** Return the entry of the API's `results` for the species `index`. */
function buildResult(index, score, predictions) {
  const { description: { species, exemplars }, pictures } = model, { name, commonName, genus, family } = species[index];
  const neighbours = findNeighbours(predictions, index, exemplars).map((exemplar) => pictures[exemplar]).filter(Boolean);
  return {
    score,
    species: { scientificName: name, commonNames: commonName ? [commonName] : [], genus: { scientificName: genus }, family: { scientificName: family } },
    images: neighbours.map(({ url, ...credit }) => ({ ...credit, url: { o: url, m: url, s: url } })),
  };
}

export async function identify(photos, { latitude, longitude, signal } = {}) {
  const predictions = [];
  for (const [index, photo] of photos.entries()) {
    predictions.push(await predictPhoto(photo, index));
    signal?.throwIfAborted();
  }
  const position = Number.isFinite(latitude) && Number.isFinite(longitude) ? { latitude, longitude } : null;
  const { logProbabilities: scores, rank, species: label, ...decision } = model.policy.decide(predictions, position);
  const member = model.description.species[label];
  const answer = rank === "species" ? { name: member.name, rank, commonName: member.commonName || undefined } : { name: member?.[rank] ?? "unknown", rank };
  const ranking = [...scores.keys()].sort((first, second) => scores[second] - scores[first]).slice(0, MAX_RESULTS);
  return { ...decision, answer, results: ranking.map((index) => buildResult(index, Math.exp(scores[index]), predictions)) };
}
