// The app's files in Cache Storage. A file is `{name, integrity}`, and its key includes both.
// So versions never overwrite each other, an unchanged file is downloaded once, and an interrupted update resumes.

export const APP_URL = new URL("./", import.meta.url).href;
export const PAGE_NAME = "index.html";

export const openCache = () => caches.open(`tepal ${APP_URL}`); // one for each app of an origin

export const getCacheKey = ({ name, integrity }) => `${APP_URL}${name}?${new URLSearchParams({ integrity })}`;

/** Resolve to the host's Response for `file`. Reject if the host has another version of it. */
async function downloadFile({ name, integrity }) {
  // Some hosts rewrite HTML, so the page contains its checksum instead of matching it.
  const isPage = name === PAGE_NAME;
  const response = await fetch(APP_URL + name, { cache: "no-cache", integrity: isPage ? "" : integrity });
  const content = await response.blob();
  if (!response.ok || (isPage && !(await content.text()).includes(integrity))) throw new Error(`The host has another version of ${name}.`);
  return new Response(content); // a navigation would reject the original if it was redirected
}

/** Resolve to the Response for `file`, from the cache or else from the host. With `mustStore`, a storage failure rejects. */
export async function loadFile(file, { mustStore = false } = {}) {
  const cache = globalThis.caches && await openCache().catch(() => null), key = getCacheKey(file); // plain HTTP has no `caches`
  const cached = await cache?.match(key);
  if (cached) return cached;
  const response = await downloadFile(file);
  try {
    await cache.put(key, response.clone());
  } catch (error) {
    if (mustStore) throw error;
  }
  return response;
}
