// The banners about the model: download progress, errors, the server's key and updates.

import * as backend from "./backend.js";
import { openDialog } from "./dialogs.js";
import { createBusyLine, createButton, createElement, getElement, renderIfChanged } from "./dom.js";
import { retryFailures } from "./identifier.js";
import { modelState } from "./model.js";

async function requestKey() {
  const key = await openDialog("dialog", "The server's key", (close) => {
    const input = createElement("input", { id: "key", type: "password", autocomplete: "off", required: true });
    function submitKey(event) {
      event.preventDefault();
      close(input.value.trim());
    }
    return createElement("form.stack", { onsubmit: submitKey },
      createElement("label", {}, createElement("h2", {}, "The server's key"), input),
      createElement("p.muted", {}, "Ask whoever started the server. Its QR code may also hold the key."),
      createElement("div.buttons", {}, createButton("Cancel", () => close()), createElement("button.primary", {}, "Use this key")));
  });
  if (!key) return;
  backend.setKey(key);
  retryFailures();
}

export const createRetryButton = (error) => error.needsKey ? createButton("Enter the key", requestKey, "primary") : createButton("Try again", retryFailures, "primary");

/** Render the banners. `isErrorShown` means that the view already shows `modelState.error`. */
export function renderBanners(isErrorShown) {
  const { model, isLoading, progress, update } = modelState, error = isErrorShown ? null : modelState.error;
  const isDownloading = isLoading && !model && progress !== null;
  renderIfChanged(getElement("banners"), [error?.message, isDownloading, Boolean(update)], () => [
    error && createElement("div.card.warning", {}, createElement("p", {}, error.message), createRetryButton(error)),
    isDownloading && createElement("div.card", {}, createBusyLine("Loading the model…"), createElement("progress", { id: "model-progress", ariaLabel: "Loading the model" })),
    update && createElement("div.card", {}, createElement("div.inline", {},
      createElement("div", {}, "An update is ready. Your notebook stays."), createButton("Update", () => update(), "primary"))),
  ]);
  if (isDownloading) getElement("model-progress").value = progress;
}
