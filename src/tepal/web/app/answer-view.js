// The card with a plant's name, or with the reason why it has none.

import { createRetryButton } from "./banners.js";
import { createBusyLine, createButton, createElement, createIcon } from "./dom.js";
import { formatPercent } from "./format.js";
import { getFailure, identifyAgain } from "./identifier.js";
import { findSpecies, modelState } from "./model.js";
import { chooseName } from "./naming.js";
import { MAX_PHOTOS, setCorrection, updatePlant } from "./notebook.js";
import { splitOffPhoto } from "./photo-actions.js";
import { createPhotoComparison } from "./pictures.js";

const createParagraph = (...children) => createElement("p", {}, children);
const createButtons = (...buttons) => createElement("div.buttons", {}, buttons);
const createNameButton = (plant) => !plant.correction && createButton("Name it myself", () => chooseName(plant));

export const getNamedAnswer = ({ identification }) => identification?.answer?.rank === "unknown" ? null : identification?.answer;
export const needsSplitPrompt = ({ identification }) => identification?.unknownReason === "disagreement" && !identification.isSamePlant;

function createNameHeader(name, commonName, suffix) {
  return createElement("header", {},
    createElement("h2", { id: "name" }, createElement("i", {}, name), suffix),
    commonName && createElement("p.common-name", {}, commonName));
}

function createNamedCard(plant) {
  const { answer: { name, rank, commonName }, confidence } = plant.identification, isSpecies = rank === "species";
  return createElement("div.card.named", {},
    createNameHeader(name, commonName, rank === "genus" && " sp."),
    createParagraph(createElement("b", {}, `Confidence ${formatPercent(confidence)}`), !isSpecies && ` in this ${rank}. The species is uncertain.`),
    createButtons(
      createButton([createIcon("check"), "Confirm"], () => setCorrection(plant.id, name)),
      createButton("Change name", () => chooseName(plant))));
}

function createCorrectionCard(plant) {
  const answer = getNamedAnswer(plant), isConfirmed = answer?.name === plant.correction;
  return createElement("div.card.named", {},
    createNameHeader(plant.correction, findSpecies(plant.correction)?.commonName),
    createElement("div.inline", {},
      createElement("div", {},
        createElement("b", {}, isConfirmed ? "Confirmed by you" : "Named by you"),
        answer && !isConfirmed && createElement("p.muted", {}, "The app said ", createElement("i", {}, answer.name))),
      createButton("Change", () => chooseName(plant))));
}

function createUnknownCard(plant) {
  const canAddPhoto = plant.photos.length < MAX_PHOTOS;
  const [reason, ...suggestions] = {
    unfamiliar: [
      "The app does not recognize this plant. That rules out no species.",
      canAddPhoto && "Add a sharp close-up, with only this plant in it.",
      ["It may be missing from ", createElement("a", { href: "#/species" }, "the app's species"), "."],
    ],
    undecided: [
      "The app cannot tell which species this is.",
      canAddPhoto ? "Add a photo of another part: a flower, a fruit or one whole leaf." : "Remove a blurred photo, and add a sharp one.",
      "Get closer, and keep other plants out of the picture.",
    ],
    disagreement: [
      "The photos point to different species.",
      "Tap a photo that shows the plant badly, and remove it.",
      canAddPhoto && "Add a sharp photo of a flower, a fruit or one whole leaf.",
    ],
  }[plant.identification.unknownReason ?? "undecided"];
  return createElement("div.card.unnamed", {},
    createElement("h2", {}, "No answer"),
    createParagraph(reason),
    createElement("ul", {}, suggestions.filter(Boolean).map((suggestion) => createElement("li", {}, suggestion))),
    createButtons(createNameButton(plant)));
}

function createSplitPrompt(plant) {
  const { outlierId, photoErrors } = plant.identification, outlier = plant.photos.find((photo) => photo.id === outlierId);
  const others = plant.photos.filter((photo) => photo !== outlier && !photoErrors[photo.id]);
  const getLabel = (photo) => `Photo ${plant.photos.indexOf(photo) + 1}`;
  const keepTogether = () => updatePlant(plant.id, ({ identification }) => Object.assign(identification ?? {}, { isSamePlant: true }));
  return createElement("div.card.warning", {},
    createElement("h2", {}, "Is this another plant?"),
    createParagraph(`${getLabel(outlier)} does not match the ${others.length > 1 ? "others" : "other"}, so the app gives no name.`),
    createPhotoComparison([others[0], outlier], getLabel),
    createButtons(createButton("No, the same", keepTogether), createButton("Yes, another plant", () => splitOffPhoto(plant, outlier), "primary")));
}

function createPendingCard(plant) {
  const error = getFailure(plant) ?? (modelState.model ? null : modelState.error);
  if (!error) return createElement("div.card", {}, createBusyLine(modelState.model ? "Identifying…" : "Waiting for the model…"), createElement("p.muted", {}, "You can go on to the next plant."));
  return createElement("div.card.warning", {},
    createElement("h2", {}, "Not identified yet"),
    createParagraph(error.message),
    createElement("p.muted", {}, "The plant is saved, and you can go on to the next."),
    createButtons(createNameButton(plant), createRetryButton(error)));
}

function createUnreadableCard(plant) {
  return createElement("div.card.unnamed", {},
    createElement("h2", {}, "No answer"),
    createParagraph("No photo of this plant could be read. Add another."),
    createButtons(createNameButton(plant), createButton("Try again", () => identifyAgain(plant.id))));
}

export function createAnswer(plant) {
  const { identification, correction } = plant, correctionCard = correction && createCorrectionCard(plant);
  if (!identification) return [correctionCard, createPendingCard(plant)];
  if (needsSplitPrompt(plant)) return createSplitPrompt(plant);
  const createCard = getNamedAnswer(plant) ? createNamedCard : identification.answer ? createUnknownCard : createUnreadableCard;
  const isFromOtherModel = modelState.model && identification.modelId !== modelState.model.id;
  return [
    correctionCard || createCard(plant),
    isFromOtherModel && createElement("div.inline", {},
      createElement("div.muted", {}, "This answer is from another model."),
      createButton("Identify again", () => identifyAgain(plant.id))),
  ];
}
