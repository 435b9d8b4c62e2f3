// Register the service worker, and dispatch `offline-ready` and `update-ready` on `window`.

const container = navigator.serviceWorker; // undefined without HTTPS or localhost
const observedWorkers = new WeakSet();

function announceUpdate(worker) {
  function activate() {
    if (worker.state !== "installed") return location.reload(); // another tab has activated it
    worker.addEventListener("statechange", () => worker.state === "activated" && location.reload());
    worker.postMessage("activate");
  }
  dispatchEvent(new CustomEvent("update-ready", { detail: { activate } }));
}

function observeWorkers(registration) {
  for (const worker of [registration.installing, registration.waiting, registration.active]) {
    if (!worker || observedWorkers.has(worker)) continue;
    observedWorkers.add(worker);
    worker.onstatechange = () => {
      if (worker.state === "installed" && registration.active && registration.active !== worker) announceUpdate(worker);
      if (worker.state === "activated") worker.postMessage("store-files");
    };
    worker.onstatechange();
  }
}

/** Install the app, or look for an update. A failure, as without a network, waits for the next call. */
async function checkForUpdate() {
  try {
    const registration = await container.register(new URL("service-worker.js", import.meta.url), { type: "module", updateViaCache: "none" });
    registration.onupdatefound = () => observeWorkers(registration);
    observeWorkers(registration);
    if (!registration.installing) await registration.update();
  } catch (error) {
    if (navigator.onLine) console.warn("The service worker was not installed or updated.", error);
  }
}

export function enableOfflineUse() {
  if (!container) return;
  container.onmessage = ({ data }) => data === "offline-ready" && dispatchEvent(new Event("offline-ready"));
  addEventListener("online", checkForUpdate);
  document.addEventListener("visibilitychange", checkForUpdate); // an installed app may stay open for weeks
  checkForUpdate();
}
