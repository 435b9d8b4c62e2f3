// Load and cache images. The server may need a second to decode one, so the order matters.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";

// A browser opens six connections to a server, and a decision must never wait for one.
const MAX_REQUESTS = 4;
const MAX_BACKGROUND_REQUESTS = navigator.hardwareConcurrency > 2 ? 2 : 1; // leaves a core for the page
const MAX_CACHED_IMAGES = 200;

const entries = new Map(); // by path, least recently used first
let queue = [];
const activeEntries = new Set();

export const getPhotoPath = (photo, size = "preview") => `photos/${photo.id}?size=${size}`;

// Return a promise of an <img>. Images that are not urgent load in the order of the calls,
// except that `isNext` puts a new one first.
export function loadImage(path, { isUrgent = false, isNext = false } = {}) {
  let entry = entries.get(path);
  if (!entry) queue[isNext ? "unshift" : "push"]((entry = { path, ...Promise.withResolvers() }));
  entries.delete(path);
  entries.set(path, entry);
  entry.isUrgent ||= isUrgent;
  startRequests();
  return entry.promise;
}

// Forget the images that are not requested yet. Their promises never settle.
export function clearImageQueue() {
  for (const { path } of queue) entries.delete(path);
  queue = [];
}

function startRequests() {
  while (queue.length && activeEntries.size < MAX_REQUESTS) {
    const urgentIndex = queue.findIndex((entry) => entry.isUrgent);
    const isBusy = activeEntries.size >= MAX_BACKGROUND_REQUESTS || [...activeEntries].some((entry) => entry.isUrgent);
    if (urgentIndex < 0 && isBusy) return;
    fetchImage(queue.splice(Math.max(urgentIndex, 0), 1)[0]);
  }
}

async function fetchImage(entry) {
  activeEntries.add(entry);
  try {
    const image = createElement("img", { alt: "", draggable: false, decoding: "sync" });
    image.src = URL.createObjectURL(await sendRequest(entry.path));
    await new Promise((resolve, reject) => {
      image.onload = resolve;
      image.onerror = () => reject(new Error("The browser cannot decode this photo."));
    });
    entry.resolve((entry.image = image));
    evictImages(entry);
  } catch (error) {
    entries.delete(entry.path); // the file or the server may be back for the next attempt
    entry.reject(error);
  }
  activeEntries.delete(entry);
  startRequests();
}

// Keep only the latest full-size image, since each has many megabytes.
function evictImages(newEntry) {
  const isFullSize = (entry) => entry.path.endsWith("size=full");
  for (const entry of entries.values()) {
    const isSuperseded = isFullSize(entry) && isFullSize(newEntry);
    if (entry.image && entry !== newEntry && (isSuperseded || entries.size > MAX_CACHED_IMAGES)) {
      URL.revokeObjectURL(entry.image.src);
      entries.delete(entry.path);
    }
  }
}

// Return a box that shows the image `path` once it is scrolled into view.
export function createThumbnail(path, options) {
  const box = createElement("span", { className: "thumbnail" });
  const fillBox = () =>
    loadImage(path, options).then(
      (image) => box.append(createElement("img", { src: image.src, alt: "", decoding: "async" })),
      (error) => Object.assign(box, { textContent: "No image", title: error.message }),
    );
  if (entries.has(path)) {
    fillBox();
    return box;
  }
  const observer = new IntersectionObserver((changes) => {
    if (!changes.at(-1).isIntersecting) return;
    observer.disconnect();
    fillBox();
  });
  observer.observe(box);
  return box;
}
