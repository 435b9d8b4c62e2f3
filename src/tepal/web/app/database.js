// The IndexedDB database of the notebook.

export const DATABASE_NAME = `tepal-notebook:${new URL(".", location.href).pathname}`; // an origin may host several apps
const STORE_NAMES = ["plants", "originals", "thumbnails"];
// MIGRATIONS[n] upgrades version n to n + 1. Append to it, and never change an entry.
const MIGRATIONS = [
  (database) => {
    database.createObjectStore("plants", { keyPath: "id" });
    database.createObjectStore("originals"); // Blobs by photo id
    database.createObjectStore("thumbnails"); // Blobs by photo id
  },
];
let connection = null;

export const awaitRequest = (request) => new Promise((resolve, reject) => {
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

async function openDatabase() {
  const request = indexedDB.open(DATABASE_NAME, MIGRATIONS.length);
  request.onupgradeneeded = ({ oldVersion }) => {
    for (const migrate of MIGRATIONS.slice(oldVersion)) migrate(request.result, request.transaction);
  };
  const database = await awaitRequest(request);
  // An open connection would block the upgrade in a tab with a newer app.
  database.onversionchange = database.onclose = () => {
    database.close();
    connection = null;
  };
  return database;
}

function translateError(error) {
  const messages = {
    QuotaExceededError: "This device's storage is full. Export the notebook and delete the exported plants, or free some space.",
    VersionError: "A newer version of the app has updated the notebook. Reload this page.",
  };
  if (!(error instanceof DOMException)) return error;
  return new Error(messages[error.name] ?? `The browser's storage cannot be used (${error.message}). Reload this page.`, { cause: error });
}

/**
 * Run `operation(stores)` atomically, and resolve to its result once the transaction is on disk.
 * `operation` may await only requests of these stores.
 */
export async function runTransaction(mode, operation) {
  try {
    const transaction = (await (connection ??= openDatabase())).transaction(STORE_NAMES, mode, { durability: "strict" });
    const completion = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const stores = Object.fromEntries(STORE_NAMES.map((name) => [name, transaction.objectStore(name)]));
    const execution = (async () => operation(stores))().catch((error) => {
      try {
        transaction.abort();
      } catch { /* a failed request has already aborted it */ }
      throw error;
    });
    return (await Promise.all([execution, completion]))[0];
  } catch (error) {
    connection = null;
    throw translateError(error);
  }
}
