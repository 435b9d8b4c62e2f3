// Helpers for elements and text. Text always becomes a text node, never markup.

export const getElement = (id) => document.getElementById(id);

// Falsy `children` are skipped.
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.filter(Boolean));
}

export const createMutedText = (text) => createElement("span", { className: "muted" }, text);

// A genus or species is in italics, by botanical convention.
export function createName({ name, rank = "species" }) {
  if (rank === "unknown") return createElement("span", {}, "Unknown");
  if (rank === "family") return createElement("span", {}, name);
  return createElement("span", {}, createElement("i", {}, name), rank === "genus" && " sp.");
}

export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

export const formatNumber = (number) => number.toLocaleString("en");

export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

// Rounds down, so that a record shown as 90% passes a threshold of 90%.
export function formatProbability(probability) {
  if (probability === null) return "";
  return probability < 0.01 ? "<1%" : `${Math.min(Math.floor(100 * probability), 99)}%`;
}

export function formatDistance(metres) {
  return metres < 1000 ? `${Math.round(metres)} m` : `${formatNumber(+(metres / 1000).toFixed(1))} km`;
}

export function formatDuration(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86_400)} days`;
}

// `time` is ISO 8601 on the camera's clock, which the browser's time zone must not shift.
export const formatClockTime = (time) => time?.slice(11, 19);
