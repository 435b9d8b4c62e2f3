// The list of the model's species, and the page of one species.

import { createElement, createPagedList, getElement, renderIfChanged } from "./dom.js";
import { findSpecies, modelState, searchSpecies } from "./model.js";
import { createExampleFigures, createPicture } from "./pictures.js";
import { getSpeciesUrl } from "./router.js";

export const createSpeciesSummary = ({ name, commonName, family, examples }) => [
  createPicture(examples[0]?.url, ""),
  createElement("span", {}, createElement("b", {}, createElement("i", {}, name)), createElement("span.muted", {}, [commonName, family].filter(Boolean).join(" · "))),
];

export function renderSpeciesList() {
  const { model, version } = modelState, query = getElement("species-search").value.trim();
  renderIfChanged(getElement("species-list"), [version, query], () => {
    if (!model) return null;
    const matches = searchSpecies(query), total = model.species.length.toLocaleString("en");
    let summary = `The app knows these ${total} species, and can name no other.`;
    if (query) summary = matches.length ? `${matches.length.toLocaleString("en")} of ${total} species` : `None of the ${total} species matches “${query}”.`;
    getElement("species-summary").textContent = summary;
    return createPagedList(matches, (species) => createElement("a.row", { href: getSpeciesUrl(species.name) }, createSpeciesSummary(species)));
  });
}

export function renderSpecies(name) {
  renderIfChanged(getElement("species-view"), [modelState.version, name], () => {
    const species = findSpecies(name), heading = createElement("h1", { tabIndex: -1 }, createElement("i", {}, name));
    if (!species) return modelState.model && [heading, createElement("p", {}, "This model does not know that species.")];
    const { commonName, family, synonyms = [], examples } = species;
    return [
      createElement("header", {}, heading, createElement("p.common-name", {}, commonName)),
      family && createElement("p.muted", {}, `Family ${family}`),
      synonyms.length && createElement("p.muted", {}, "Also called ", createElement("i", {}, synonyms.join(", "))),
      examples.length ? createElement("div.gallery", {}, createExampleFigures(name, examples)) : createElement("p", {}, "This app has no pictures of it."),
    ];
  });
}
