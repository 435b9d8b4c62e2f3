// Modal dialogs, and the message above the action bar.

import { createButton, createElement, createIcon, getElement } from "./dom.js";

const NOTICE_DURATION_MS = 6000;

/** Show a modal dialog with the children that `createChildren(close)` returns. Resolve to the argument of `close`. */
export function openDialog(selector, label, createChildren) {
  return new Promise((resolve) => {
    function close(result) {
      resolve(result);
      dialog.close();
    }
    const dialog = createElement(selector, { ariaLabel: label }, createChildren(close));
    dialog.onclose = () => {
      dialog.remove();
      resolve();
    };
    dialog.setAttribute("closedby", "any");
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Resolve to true if the user confirms a destructive action. The cancel button has the focus. */
export const confirmDeletion = (title, text, buttonLabel) => openDialog("dialog", title, (close) => [
  createElement("h2", {}, title),
  createElement("p", {}, text),
  createElement("div.buttons", {}, createButton("Keep", () => close(false)), createButton(buttonLabel, () => close(true), "danger")),
]);

export const clearMessage = () => getElement("message").replaceChildren();

/** Show `lines`, which are strings or elements, until they are dismissed or replaced. */
export function showMessage(...lines) {
  const content = lines.map((line) => typeof line === "string" ? createElement("p", {}, line) : line);
  const closeButton = createElement("button", { ariaLabel: "Dismiss", onclick: clearMessage }, createIcon("close"));
  const message = createElement("div.inline", {}, createElement("div", {}, content), closeButton);
  getElement("message").replaceChildren(message);
  return message;
}

/** Show `text` for NOTICE_DURATION_MS. */
export function showNotice(text) {
  const message = showMessage(text);
  setTimeout(() => message.remove(), NOTICE_DURATION_MS);
}
