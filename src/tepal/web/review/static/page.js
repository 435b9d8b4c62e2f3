// The entry point: it maps keys and clicks to commands, and runs those one at a time.

import * as dialogs from "./action-dialogs.js";
import { credentials, sendRequest } from "./api.js";
import { openDialog } from "./dialog.js";
import { createElement, getElement } from "./dom.js";
import { findCommand, openHelpDialog } from "./keys.js";
import { Review, showStatus } from "./review.js";
import { isStale } from "./store.js";

const POLL_INTERVAL = 2000; // milliseconds
const MAX_TYPE_AHEAD = 1000; // milliseconds for which a key may wait for an earlier command
const ZOOM_STEP = 1.5;
const PAN_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const review = new Review({
  onSelect: (id) => enqueueTask(() => review.showRecord(id)).catch(showError),
  onChooseCandidate: (index) => runCommand("confirmCandidate", `${index + 1}`),
});
const { view } = review;
const { viewer } = view;
let lastTask = Promise.resolve();

function enqueueTask(task) {
  const result = lastTask.then(task);
  lastTask = result.catch(() => {});
  return result;
}

const showError = (error) => showStatus(error.message, { isError: true });

const saveDecision = (kind, { id, version }, fields) => review.saveAction({ kind, id, version, ...fields });

// A conflict closes the dialog, whose records are out of date. A note's dialog keeps its text.
async function saveFromDialog(action) {
  try {
    await enqueueTask(() => review.saveAction(action));
  } catch (error) {
    if (error.status !== 409 || action.kind === "annotate") throw error;
    showError(error);
  }
}

// These apply only to the record that was on the screen at the key press.
const RECORD_COMMANDS = {
  confirm(record) {
    if (record.state === "confirmed") return review.stepRecord(1);
    return record.taxon.rank === "unknown" ? RECORD_COMMANDS.correct(record) : saveDecision("confirm", record);
  },
  confirmCandidate(record, digit) {
    const candidate = record.candidates[digit - 1];
    return candidate && saveDecision("confirm", record, { name: candidate.species, rank: "species" });
  },
  reject: (record) => (record.state === "rejected" ? review.stepRecord(1) : saveDecision("reject", record)),
  reset: (record) => record.state === "unreviewed" || saveDecision("reset", record),
  correct: (record) => dialogs.openCorrectDialog(record, saveFromDialog),
  annotate: (record) => dialogs.openNoteDialog(record, saveFromDialog),
  merge: (record) => dialogs.openMergeDialog(record, saveFromDialog),
  split(record) {
    if (record.photos.length < 2) throw new Error("A record with one photo cannot be split.");
    dialogs.openSplitDialog(record, saveFromDialog);
  },
  confirmAll({ taxon }) {
    if (taxon.rank !== "species") throw new Error("Go to a record of the species that you want to confirm.");
    return dialogs.openConfirmAllDialog(taxon, saveFromDialog);
  },
};

// These repeat while their key is held.
const VIEW_COMMANDS = {
  showNext: () => review.stepRecord(1),
  showPrevious: () => review.stepRecord(-1),
  showFirst: () => review.stepRecord(-Infinity),
  showLast: () => review.stepRecord(Infinity),
  showNextPhoto: () => view.stepPhoto(1),
  showPreviousPhoto: () => view.stepPhoto(-1),
  cycleZoom: () => viewer.cycleZoom(),
  zoomIn: () => viewer.view.zoomTo(viewer.view.scale * ZOOM_STEP),
  zoomOut: () => viewer.view.zoomTo(viewer.view.scale / ZOOM_STEP),
  panPhoto: (key) => viewer.panImage(...PAN_DIRECTIONS[key]),
  compareCandidate: () => view.compareNextCandidate(),
  compareExample: () => view.compareNextExample(),
};

const PAGE_COMMANDS = {
  undo: () => review.undoAction(),
  showHelp: openHelpDialog,
  focusFilters: () => getElement("filters").elements.name.focus(),
  togglePlot() {
    document.body.classList.toggle("large-plot");
    review.plot.view.zoomTo(1);
  },
  resetView() {
    viewer.view.zoomTo(1);
    view.closeComparison();
    if (document.body.matches(".large-plot")) PAGE_COMMANDS.togglePlot();
  },
};

function runCommand(name, key) {
  const [visibleRecord, startTime] = [review.record, performance.now()];
  enqueueTask(() => {
    if (performance.now() - startTime > MAX_TYPE_AHEAD || document.querySelector("dialog[open]")) return;
    if (name in PAGE_COMMANDS) return PAGE_COMMANDS[name]();
    if (!review.record) return;
    if (name in VIEW_COMMANDS) return VIEW_COMMANDS[name](key);
    if (review.record === visibleRecord) return RECORD_COMMANDS[name](visibleRecord, key);
  }).catch(showError);
}

function handleKey(event) {
  const { target, key } = event;
  if (event.defaultPrevented || target.closest("dialog") || document.querySelector("dialog[open]")) return;
  if (target.matches("select")) {
    if (key !== "Enter" && key !== "Escape") return;
    event.preventDefault();
    return target.blur();
  }
  if (target.matches("button") && (key === "Enter" || key === " ")) return;
  const name = findCommand(event);
  if (!name) return;
  event.preventDefault();
  if (viewer.isZoomed && key in PAN_DIRECTIONS) runCommand("panPhoto", key);
  else if (!event.repeat || name in VIEW_COMMANDS) runCommand(name, key);
}

function addListeners() {
  addEventListener("keydown", handleKey);
  // A clicked button must not take the focus, or Enter would repeat it instead of confirming.
  addEventListener("mousedown", (event) => {
    if (!event.target.closest("button") || event.target.closest("dialog")) return;
    event.preventDefault();
    document.activeElement.blur();
  });
  for (const button of document.querySelectorAll("[data-command]")) {
    const { command } = button.dataset;
    // The second click of a double click would decide the next record.
    button.onclick = (event) => (event.detail > 1 && command in RECORD_COMMANDS) || runCommand(command);
  }
  const form = getElement("filters");
  let isUsingPointer = false;
  form.addEventListener("pointerdown", () => (isUsingPointer = true));
  form.addEventListener("keydown", () => (isUsingPointer = false));
  form.onchange = ({ target }) => {
    const values = { [target.name]: target.value };
    if (isUsingPointer) target.blur();
    showStatus("");
    enqueueTask(() => review.applyFilters(values)).catch(showError);
  };
}

async function pollServer() {
  const banner = getElement("connection-error");
  try {
    if (document.hidden) return;
    if (await isStale()) await enqueueTask(async () => (await isStale()) && review.synchronize());
    if (!banner.hidden) {
      showStatus("Connected again.");
      await enqueueTask(() => review.showRecord(review.record?.id ?? review.list.ids[0]));
    }
    banner.hidden = true;
  } catch (error) {
    Object.assign(banner, { hidden: false, textContent: error.message });
  }
}

function requestKey() {
  const input = createElement("input", { type: "password", ariaLabel: "Key" });
  return new Promise((resolve, reject) => {
    const form = openDialog({
      title: ["This survey needs its key"],
      content: [input],
      hint: "It is the value of TEPAL_KEY.",
      submitLabel: "Open",
      async onSubmit() {
        credentials.key = input.value;
        const survey = await sendRequest("survey").catch((error) => {
          throw error.status === 401 ? new Error("That key is wrong.") : error;
        });
        sessionStorage.setItem("key", credentials.key);
        resolve(survey);
      },
    });
    form.parentElement.addEventListener("close", () => reject(new Error("Reload the page to enter the key.")));
  });
}

try {
  const survey = await sendRequest("survey").catch((error) => (error.status === 401 ? requestKey() : Promise.reject(error)));
  credentials.surveyUuid = survey.uuid;
  getElement("survey-name").textContent = survey.name;
  document.title = `${survey.name} – Tepal review`;
  await review.loadSurvey();
  addListeners();
  document.addEventListener("visibilitychange", pollServer);
  const schedulePoll = () => setTimeout(() => pollServer().then(schedulePoll), POLL_INTERVAL);
  schedulePoll();
} catch (error) {
  Object.assign(getElement("connection-error"), { hidden: false, textContent: error.message });
}
