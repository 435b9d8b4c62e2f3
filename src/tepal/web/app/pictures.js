// Thumbnails of the user's photos, the model's examples, and the full-screen viewer for both.

import { openDialog } from "./dialogs.js";
import { createButton, createElement, createIcon } from "./dom.js";
import { readOriginal, readThumbnail } from "./notebook.js";

const ZOOM_FACTOR = 3; // as in app.css

/** Create a frame with the image at `source`, a URL or a Blob or a promise of one. It shows `placeholder` if there is none. */
export function createPicture(source, alt, placeholder = createIcon("leaf")) {
  const frame = createElement("span.picture");
  Promise.resolve(source).catch(() => null).then((resolved) => {
    if (!resolved) return frame.append(placeholder);
    const isBlob = resolved instanceof Blob;
    const image = createElement("img", { alt, draggable: false, loading: isBlob ? "eager" : "lazy" });
    image.onload = image.onerror = ({ type }) => {
      if (isBlob) URL.revokeObjectURL(image.src);
      if (type === "error") image.replaceWith(placeholder);
    };
    image.src = isBlob ? URL.createObjectURL(resolved) : resolved;
    frame.append(image);
  });
  return frame;
}

const describeMissingPreview = (photo) => `${photo.extension.toUpperCase()}, no preview`;
export const createThumbnail = (photo) => createPicture(readThumbnail(photo.id), "", describeMissingPreview(photo));
export const createPictureButton = (picture, ariaLabel, onclick) => createElement("button.picture-button", { ariaLabel, onclick }, picture);
const formatCredit = ({ citation, author, license }) => citation || [author, license].filter(Boolean).join(", ");

function toggleZoom({ target: image, currentTarget: frame, offsetX, offsetY }) {
  if (image === frame || !image.classList.toggle("zoomed")) return;
  frame.scrollTo((ZOOM_FACTOR - 1) * offsetX, (ZOOM_FACTOR - 1) * offsetY);
}

function createPane(picture, ...caption) {
  picture.onclick = toggleZoom;
  return createElement("figure", {}, picture, createElement("figcaption", {}, caption));
}

export const createPhotoPane = (photo, caption) => createPane(createPicture(readOriginal(photo.id), caption, describeMissingPreview(photo)), caption);

/** Show `examples` of a species at full size from `index` on, below the user's `photos` if there are any. */
function openExampleViewer(speciesName, examples, index, photos) {
  const panes = createElement("div.panes");
  let photoIndex = 0;
  const createOwnPane = () => createPhotoPane(photos[photoIndex], photos.length > 1 ? `Your photo ${photoIndex + 1} of ${photos.length}` : "Your photo");
  function createExamplePane() {
    const example = examples[index], details = [formatCredit(example), example.file].filter(Boolean).join(" · ");
    const title = [createElement("i", {}, speciesName), `, example ${index + 1} of ${examples.length}`];
    return createPane(createPicture(example.url, `An example of ${speciesName}`), title, details && createElement("p", {}, details));
  }
  function showNextPhoto() {
    photoIndex = (photoIndex + 1) % photos.length;
    panes.firstChild.replaceWith(createOwnPane());
  }
  function showNextExample() {
    index = (index + 1) % examples.length;
    panes.lastChild.replaceWith(createExamplePane());
  }
  panes.append(...photos.length ? [createOwnPane()] : [], createExamplePane());
  openDialog("dialog.viewer", speciesName, (close) => [panes, createElement("div.buttons", {},
    createButton("Close", close),
    photos.length > 1 && createButton("Next photo", showNextPhoto),
    examples.length > 1 && createButton("Next example", showNextExample, "primary"),
  )]);
}

/** Create a figure with its own credit for each of `examples`. The viewer compares it with `photos`. */
export const createExampleFigures = (speciesName, examples, photos = []) => examples.map((example, index) => createElement("figure", {},
  createPictureButton(createPicture(example.url, ""), `Enlarge example ${index + 1} of ${speciesName}`, () => openExampleViewer(speciesName, examples, index, photos)),
  createElement("figcaption", {}, formatCredit(example) || "Example"),
));

/** Create the first of the user's `photos` beside a scrollable row of `examples`. */
export function createComparison(speciesName, examples, photos) {
  if (!examples.length) return null;
  const ownButton = createPictureButton(createThumbnail(photos[0]), "Enlarge your photo", () => openExampleViewer(speciesName, examples, 0, photos));
  return createElement("div.comparison", {},
    createElement("figure.own", {}, ownButton, createElement("figcaption", {}, "Your photo")),
    createElement("div.examples", {}, createExampleFigures(speciesName, examples, photos)),
  );
}

/** Create two of the user's `photos` side by side, with the captions that `getCaption(photo)` returns. */
export function createPhotoComparison(photos, getCaption) {
  const openViewer = () => openDialog("dialog.viewer", "Your photos", (close) => [
    createElement("div.panes", {}, photos.map((photo) => createPhotoPane(photo, getCaption(photo)))),
    createButton("Close", close),
  ]);
  return createElement("div.comparison", {}, photos.map((photo) => createElement("figure.own", {},
    createPictureButton(createThumbnail(photo), `Enlarge ${getCaption(photo)}`, openViewer),
    createElement("figcaption", {}, getCaption(photo)))));
}
