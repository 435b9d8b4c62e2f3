// The dialog in which the user names a plant.

import { openDialog } from "./dialogs.js";
import { createButton, createElement, createPagedList } from "./dom.js";
import { findSpecies, searchSpecies } from "./model.js";
import { setCorrection } from "./notebook.js";
import { createSpeciesSummary } from "./species-view.js";

const MAX_NAME_LENGTH = 200;

/** Let the user choose one of the model's species, or type any name. */
export async function chooseName(plant) {
  const candidates = (plant.identification?.candidates ?? []).map(({ name }) => findSpecies(name)).filter(Boolean);
  const name = await openDialog("dialog.tall", "Name this plant", (close) => {
    const results = createElement("div.scrolling");
    const input = createElement("input", { id: "name-input", type: "search", ariaLabel: "Name", placeholder: "Search, or type any name", maxLength: MAX_NAME_LENGTH, autocomplete: "off", spellcheck: false, autofocus: true });
    const getTypedName = () => input.value.trim().replace(/\s+/g, " ");
    const findExactMatch = () => searchSpecies(getTypedName()).find((species) => species.name.toLowerCase() === getTypedName().toLowerCase());
    const typedNameButton = createButton("", () => close(getTypedName()), "typed-name");
    input.oninput = () => {
      const typedName = getTypedName(), matches = new Set([...typedName ? [] : candidates, ...searchSpecies(typedName)]);
      results.replaceChildren(createPagedList([...matches], (species) => createButton(createSpeciesSummary(species), () => close(species.name), "row")));
      Object.assign(typedNameButton, { hidden: !typedName || Boolean(findExactMatch()), textContent: `Use “${typedName}”` });
    };
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.isComposing || !getTypedName()) return;
      event.preventDefault();
      // A partial name is not accepted, since the user may only have wanted to hide the keyboard.
      if (findExactMatch() || !searchSpecies(getTypedName()).length) close(findExactMatch()?.name ?? getTypedName());
      else results.querySelector("button").focus();
    };
    input.oninput();
    return [createElement("h2", {}, "Name this plant"), input, results, typedNameButton, createElement("div.buttons", {},
      createButton("Cancel", () => close()),
      plant.correction && createButton("Remove my name", () => close(null)),
    )];
  });
  if (name !== undefined) await setCorrection(plant.id, name);
}
