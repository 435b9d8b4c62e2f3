// The filter menus and the progress bar.

import { formatNumber, getElement } from "./dom.js";
import { compareByTime, summaries } from "./store.js";

const SECONDS_PER_DAY = 86_400;
const STATE_LABELS = { unreviewed: "Unreviewed", confirmed: "Confirmed", rejected: "Rejected" };
const DAY_FORMAT = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });

const FACETS = {
  name: {
    title: "All species",
    getValue: (summary) => summary.name,
    formatValue: (name) => (name === "unknown" ? "Unknown" : name),
  },
  state: { title: "All states", getValue: (summary) => summary.state, formatValue: (state) => STATE_LABELS[state] },
  day: {
    title: "All days",
    getValue: ({ local_time }) => (local_time === null ? "none" : `${Math.floor(local_time / SECONDS_PER_DAY)}`),
    formatValue: (day) => (day === "none" ? "No date" : DAY_FORMAT.format(1000 * SECONDS_PER_DAY * day)),
  },
};
const compareValues = new Intl.Collator("en", { numeric: true }).compare;

export const filters = { name: "", state: "", day: "", order: "certainty" }; // "" matches all

export const formatState = FACETS.state.formatValue;

// Return the summaries that match `filters` with `overrides`, in the selected order.
export function listMatches(overrides = {}) {
  const values = { ...filters, ...overrides };
  let matches = [...summaries.values()];
  for (const [key, { getValue }] of Object.entries(FACETS)) {
    if (values[key]) matches = matches.filter((summary) => getValue(summary) === values[key]);
  }
  return values.order === "time" ? matches.sort(compareByTime) : matches;
}

// Each option shows how many records it would select under the other filters.
export function renderFilters() {
  const { elements } = getElement("filters");
  for (const [key, { title, getValue, formatValue }] of Object.entries(FACETS)) {
    const groups = Map.groupBy(listMatches({ [key]: "", order: "certainty" }), getValue);
    if (filters[key] && !groups.has(filters[key])) groups.set(filters[key], []);
    const options = [...groups.keys()]
      .sort(compareValues)
      .map((value) => new Option(`${formatValue(value)} (${formatNumber(groups.get(value).length)})`, value));
    elements[key].replaceChildren(new Option(title, ""), ...options);
    elements[key].value = filters[key];
    elements[key].classList.toggle("active", Boolean(filters[key]));
  }
  elements.order.value = filters.order;
}

export function countByState() {
  const counts = { unreviewed: 0, confirmed: 0, rejected: 0 };
  for (const { state } of summaries.values()) counts[state] += 1;
  return counts;
}

export function renderProgress() {
  const { confirmed, rejected } = countByState();
  const [reviewedText, totalText] = [confirmed + rejected, summaries.size].map(formatNumber);
  getElement("progress-text").textContent = `${reviewedText} of ${totalText} reviewed`;
  getElement("progress").title = `${formatNumber(confirmed)} confirmed, ${formatNumber(rejected)} rejected`;
  [confirmed, rejected].forEach((count, index) => {
    getElement("progress-bar").children[index].style.width = `${(100 * count) / (summaries.size || 1)}%`;
  });
}
