// What supports an answer: examples beside the user's photo, other candidates and heat maps.

import { getNamedAnswer } from "./answer-view.js";
import * as backend from "./backend.js";
import { createBusyLine, createButton, createElement } from "./dom.js";
import { formatPercent } from "./format.js";
import { getOriginal, getSimilarExamples } from "./identifier.js";
import { findSpecies, modelState } from "./model.js";
import { setCorrection } from "./notebook.js";
import { createComparison, createPicture } from "./pictures.js";
import { getSpeciesUrl } from "./router.js";

const MIN_SHOWN_SCORE = 0.01, MAX_UNKNOWN_CANDIDATES = 3;
let closeHeatMaps = null;

/** Abort the heat maps in progress, which also stops them on the server. */
export const cancelHeatMaps = () => closeHeatMaps?.();

const listReadablePhotos = ({ photos, identification }) => photos.filter((photo) => !identification.photoErrors[photo.id]);
const createDetails = (summary, ...children) => createElement("details", {}, createElement("summary", {}, summary), children);

function createPlantComparison(plant, speciesName) {
  const examples = getSimilarExamples(plant, speciesName) ?? findSpecies(speciesName)?.examples ?? [];
  return createComparison(speciesName, examples, listReadablePhotos(plant));
}

function createCandidate(plant, { name, commonName, score }, { showScore }) {
  const chooseButton = createButton("Choose", () => setCorrection(plant.id, name).then(() => document.querySelector("main").scrollTo(0, 0)));
  chooseButton.ariaLabel = `Choose ${name}`;
  const details = [commonName, showScore && formatPercent(score)].filter(Boolean).join(" · ");
  return createElement("div.candidate", {},
    createElement("header", {},
      createElement("a", { href: getSpeciesUrl(name) }, createElement("h3", {}, createElement("i", {}, name)), createElement("span.muted", {}, details)),
      chooseButton),
    createPlantComparison(plant, name));
}

/** Create a disclosure that requests the heat maps only while it is open, since each may cost dozens of inferences. */
function createHeatMaps(plant, speciesName) {
  const content = createElement("div.stack"), completedPictures = new Map();
  const details = createDetails("What the app looked at",
    createElement("p.muted", {}, "The bright parts count most for ", createElement("i", {}, speciesName), "."), content);
  let controller = null;
  details.ontoggle = async () => {
    controller?.abort();
    if (!details.open) return;
    const { signal } = controller = new AbortController(), status = createBusyLine("This may take a few seconds for each photo…");
    closeHeatMaps = () => {
      controller.abort();
      details.open = false;
    };
    content.replaceChildren(status);
    try {
      for (const photo of listReadablePhotos(plant)) {
        if (!completedPictures.has(photo)) {
          const picture = createPicture(await backend.getHeatMap(await getOriginal(photo.id), speciesName, { signal }), `Heat map of ${photo.name}`);
          picture.classList.add("heat-map");
          completedPictures.set(photo, picture);
        }
        status.before(completedPictures.get(photo));
      }
      status.remove();
    } catch (error) {
      status.replaceWith(createElement("p.card.warning", {}, error.message));
    }
  };
  return details;
}

export function createEvidence(plant) {
  cancelHeatMaps();
  const { candidates = [], unknownReason } = plant.identification ?? {}, answer = getNamedAnswer(plant);
  if (!candidates.length || unknownReason === "disagreement") return null;
  const createCandidates = (entries, options) => entries.map((candidate) => createCandidate(plant, candidate, options));
  if (!answer) {
    // Scores sum to 100% for any photo, so they would suggest an answer.
    return [plant.correction && createPlantComparison(plant, plant.correction), createDetails("Nearest species in the app",
      createElement("p.muted", {}, "These are not answers. The plant may be none of them."),
      createCandidates(candidates.slice(0, MAX_UNKNOWN_CANDIDATES), { showScore: false }))];
  }
  const [best, ...others] = candidates, alternatives = others.filter(({ score }, index) => index === 0 || score >= MIN_SHOWN_SCORE);
  const isSpecies = answer.rank === "species", isOverruled = plant.correction && plant.correction !== answer.name;
  if (isOverruled) {
    return [createPlantComparison(plant, plant.correction), createDetails("The app's suggestions", createCandidates([best, ...alternatives], { showScore: true }))];
  }
  const caution = createElement("p.muted", {}, "The app can be wrong. Never eat or handle a plant on its word alone.");
  const heatMaps = modelState.model?.hasHeatMaps && findSpecies(best.name) && createHeatMaps(plant, best.name);
  if (!isSpecies) {
    const heading = createElement("h2", {}, "Likeliest species of ", createElement("i", {}, answer.name));
    return [heading, createCandidates([best, ...alternatives], { showScore: true }), caution, heatMaps];
  }
  return [createPlantComparison(plant, best.name), caution, alternatives.length && createDetails("Other possibilities", createCandidates(alternatives, { showScore: true })), heatMaps];
}
