// The key bindings, and the dialog that lists them.

import { openDialog } from "./dialog.js";
import { createElement } from "./dom.js";

// By section, rows of [keys as shown, description, command by key]. "E" is Shift+E.
const BINDINGS = {
  Decide: [
    [["Enter"], "Confirm the name", { Enter: "confirm" }],
    [["1", "…", "9"], "Confirm as that candidate", Object.fromEntries([..."123456789"].map((digit) => [digit, "confirmCandidate"]))],
    [["C", "/"], "Correct: search or type a name", { c: "correct", "/": "correct" }],
    [["X"], "Reject", { x: "reject" }],
    [["R"], "Reset to unreviewed", { r: "reset" }],
    [["A"], "Confirm this species' confident records", { a: "confirmAll" }],
    [["N"], "Write a note", { n: "annotate" }],
    [["S"], "Split off photos", { s: "split" }],
    [["M"], "Merge with other records", { m: "merge" }],
    [["U"], "Undo (also Ctrl+Z)", { u: "undo" }],
  ],
  Look: [
    [["↓", "↑"], "Next or previous record (also J, K)", { ArrowDown: "showNext", j: "showNext", ArrowUp: "showPrevious", k: "showPrevious" }],
    [["Home", "End"], "First or last record", { Home: "showFirst", End: "showLast" }],
    [["→", "←"], "Next or previous photo", { ArrowRight: "showNextPhoto", ArrowLeft: "showPreviousPhoto" }],
    [["Z", "Space"], "Zoom, up to full detail; arrows then pan", { z: "cycleZoom", " ": "cycleZoom" }],
    [["+", "−"], "Zoom in or out", { "+": "zoomIn", "=": "zoomIn", "-": "zoomOut" }],
    [["E"], "Compare with the next candidate", { e: "compareCandidate" }],
    [["Shift", "E"], "Compare with its next example", { E: "compareExample" }],
    [["P"], "Enlarge the plot of positions", { p: "togglePlot" }],
    [["F"], "Filter; Tab moves on, Enter returns", { f: "focusFilters" }],
    [["Esc"], "Back to the whole photo", { Escape: "resetView" }],
    [["?"], "This list", { "?": "showHelp" }],
  ],
};
const COMMANDS_BY_KEY = new Map(Object.values(BINDINGS).flat().flatMap(([, , commands]) => Object.entries(commands)));

// Return the name of the command for a keydown `event`, if it has one. Caps Lock has no effect.
export function findCommand({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  if (key.length === 1) key = key.toLowerCase();
  if (ctrlKey || metaKey || altKey) return key === "z" && !shiftKey && !altKey ? "undo" : undefined;
  return (shiftKey && COMMANDS_BY_KEY.get(key.toUpperCase())) || COMMANDS_BY_KEY.get(key);
}

export function openHelpDialog() {
  const createRow = ([keys, description]) => [
    createElement("dt", {}, ...keys.map((key) => (key === "…" ? key : createElement("kbd", {}, key)))),
    createElement("dd", {}, description),
  ];
  const sections = Object.entries(BINDINGS).map(([title, rows]) =>
    createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, ...rows.flatMap(createRow))),
  );
  openDialog({
    title: ["Keys"],
    content: [createElement("div", { className: "help" }, ...sections)],
    hint: "Each decision is saved at once.",
  });
}
