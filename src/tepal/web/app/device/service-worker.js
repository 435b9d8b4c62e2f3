// Serve one version of the app from the cache. A new version is installed only when all its files are stored.

import { APP_URL, PAGE_NAME, getCacheKey, loadFile, openCache } from "./file-cache.js";

const FILES = []; // `tepal export --app` inserts the `{name, integrity}` of each file

async function storeFiles() {
  for (const file of FILES) await loadFile(file, { mustStore: true });
}

async function deleteOtherVersions() {
  const cache = await openCache(), currentKeys = new Set(FILES.map(getCacheKey));
  for (const request of await cache.keys()) {
    if (registration.installing || registration.waiting) return; // a newer version has begun to store its files
    if (!currentKeys.has(request.url)) await cache.delete(request);
  }
}

addEventListener("install", (event) => event.waitUntil(storeFiles()));
addEventListener("activate", (event) => event.waitUntil(deleteOtherVersions().then(() => clients.claim())));

addEventListener("fetch", (event) => {
  const [url] = event.request.url.split(/[?#]/);
  const file = FILES.find(({ name }) => url === APP_URL + name || (url === APP_URL && name === PAGE_NAME));
  if (file && event.request.method === "GET") event.respondWith(loadFile(file));
});

addEventListener("message", (event) => {
  if (event.data === "activate") skipWaiting();
  // Another script of the origin may have deleted the cache since the installation.
  if (event.data === "store-files") event.waitUntil(storeFiles().then(() => event.source.postMessage("offline-ready")));
});
