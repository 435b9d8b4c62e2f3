// This tab's copy of the survey: a summary of every record, and the details of recent ones.

import { sendRequest } from "./api.js";
import { createElement } from "./dom.js";

const MAX_CACHED_RECORDS = 100;
export const MAX_CANDIDATES = 9; // one for each digit key

export const summaries = new Map(); // by id, least certain first
const records = new Map(); // by id, { version, promise }
let revision = null;

export const isStale = async () => (await sendRequest("revision")) !== revision;

export async function loadSummaries() {
  const { fields, rows, ...response } = await sendRequest("records");
  summaries.clear();
  for (const row of rows) {
    const summary = {};
    fields.forEach((field, index) => (summary[field] = row[index]));
    summaries.set(summary.id, summary);
  }
  revision = response.revision;
}

export function loadRecord(id) {
  const version = summaries.get(id)?.version;
  if (!version || records.get(id)?.version !== version) cacheRecord(id, version, sendRequest(`records/${id}`));
  return records.get(id).promise;
}

function cacheRecord(id, version, promise) {
  records.delete(id);
  const entry = { version, promise };
  records.set(id, entry);
  // The response is newer than `version` if the record changed after the last poll.
  promise.then((record) => (entry.version = record.version), () => records.delete(id));
  if (records.size > MAX_CACHED_RECORDS) records.delete(records.keys().next().value);
}

// Return a promise of the examples of each of `names`, by name. Each is { id, credit, image }.
export async function findExamples(record, names) {
  const query = new URLSearchParams(names.map((name) => ["species", name]));
  const examples = await sendRequest(`records/${record.id}/examples?${query}`);
  const createExample = (name, { id, credit, url }) => ({
    id,
    credit,
    image: createElement("img", { src: url, alt: `Example of ${name}`, title: credit, decoding: "sync" }),
  });
  return new Map(Object.entries(examples).map(([name, list]) => [name, list.map((entry) => createExample(name, entry))]));
}

export function loadCandidateExamples(record) {
  const names = record.candidates.slice(0, MAX_CANDIDATES).map((candidate) => candidate.species);
  record.examples ??= findExamples(record, names);
  record.examples.catch(() => delete record.examples);
  return record.examples;
}

// Send `action`, and return the server's change, which is on the disk by then.
export async function applyAction(action) {
  const change = await sendRequest("actions", action);
  // New and regrouped records need the server's order, which the next poll then loads.
  const isRegrouped = change.removed_ids.length || change.records.some(({ id }) => !summaries.has(id));
  revision = change.previous_revision === revision && !isRegrouped ? change.revision : null;
  for (const id of change.removed_ids) summaries.delete(id);
  for (const record of change.records) {
    summaries.set(record.id, summarizeRecord(record));
    cacheRecord(record.id, record.version, Promise.resolve(record));
  }
  return change;
}

function summarizeRecord({ id, version, state, taxon, confidence, coordinates, time }) {
  const [latitude, longitude] = coordinates ?? [null, null];
  const local_time = time && Date.parse(`${time.slice(0, 19)}Z`) / 1000;
  return { id, version, state, name: taxon.name, rank: taxon.rank, confidence, latitude, longitude, local_time };
}

// Records without a time come last.
export function compareByTime(first, second) {
  return (first.local_time ?? Infinity) - (second.local_time ?? Infinity) || first.id - second.id;
}
