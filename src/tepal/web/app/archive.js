// The notebook's export file, which `tepal survey` imports.

import { formatLocalIsoTime } from "./format.js";
import { describePlant, readOriginal } from "./notebook.js";
import { createZip } from "./zip.js";

/** Resolve to the ZIP file of `plants`. `onProgress` gets the fraction of photos that have been read. */
export async function createArchive(plants, onProgress) {
  const descriptions = plants.map((plant) => ({ ...describePlant(plant), modified: plant.modified }));
  const photos = descriptions.flatMap(({ photos, time }) => photos.map((photo) => ({ ...photo, date: new Date(time) })));
  async function* generateEntries() {
    const json = JSON.stringify({ format: "tepal-notebook", version: 1, plants: descriptions }, null, 1);
    yield { name: "notebook.json", blob: new Blob([json]), date: new Date() };
    for (const [index, { id, file, date }] of photos.entries()) {
      const blob = await readOriginal(id);
      if (!blob) throw new Error("The notebook changed during the export. Export it again.");
      yield { name: file, blob, date };
      onProgress((index + 1) / photos.length);
    }
  }
  const fileName = `tepal-notebook-${formatLocalIsoTime().slice(0, 10)}.zip`;
  return new File([await createZip(generateEntries())], fileName, { type: "application/zip" });
}
