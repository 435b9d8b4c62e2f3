// Validate the files that the user takes, chooses or drops, and save them in the notebook.

import { clearMessage, showMessage } from "./dialogs.js";
import { createButton, downloadBlob } from "./dom.js";
import { readExif } from "./exif.js";
import { formatCount } from "./format.js";
import { decodeImage, detectExtension, encodeJpeg } from "./images.js";
import { MAX_PHOTOS, addPhotos, createUuid, getPlant } from "./notebook.js";
import { isJustTaken, isModifiedEarlier, recordPosition } from "./position.js";

const THUMBNAIL_SIDE = 384, THUMBNAIL_QUALITY = 0.8, MAX_FILE_MEGABYTES = 100, MAX_LISTED_ERRORS = 3;

/** Resolve to an entry for `addPhotos`, or reject with the reason why `file` is unusable. */
async function readPhotoFile(file, isFromCamera) {
  if (file.size > MAX_FILE_MEGABYTES * 1e6) throw new Error(`is over ${MAX_FILE_MEGABYTES} MB. Choose a smaller copy.`);
  const addedTime = Date.now();
  const bytes = new Uint8Array(await file.arrayBuffer().catch(() => {
    throw new Error("cannot be opened. If it is a folder, choose the photos in it.");
  }));
  if (!bytes.length) throw new Error("is empty.");
  const extension = detectExtension(bytes, file.name);
  if (!extension) throw new Error("is not a photo that the app can read. Use JPEG, HEIC, PNG or WebP.");
  const { time: captureTime, position: exifPosition } = readExif(bytes);
  const isOldFile = captureTime === null && !isFromCamera && isModifiedEarlier(file, addedTime);
  const original = new Blob([bytes], { type: file.type }); // a File is only a reference, and the camera's is temporary
  const bitmap = await decodeImage(original);
  return {
    photo: { id: createUuid(), name: file.name, extension, addedTime, captureTime, isOldFile, exifPosition, position: null, organ: "auto", isNamed: false },
    original,
    thumbnail: bitmap && await encodeJpeg(bitmap, THUMBNAIL_SIDE, THUMBNAIL_QUALITY),
  };
}

/** Add `files` to the plant `plantId`, and report those that are left out. Resolve to whether any was saved. */
export async function importFiles(plantId, files, { isFromCamera }) {
  clearMessage();
  const capacity = MAX_PHOTOS - (getPlant(plantId)?.photos.length ?? 0), entries = [], errors = [];
  let excessCount = 0;
  for (const file of files) {
    if (entries.length === capacity) excessCount++;
    else await readPhotoFile(file, isFromCamera).then((entry) => entries.push({ ...entry, file }), (error) => errors.push(`“${file.name}” ${error.message}`));
  }
  const unlistedCount = errors.splice(MAX_LISTED_ERRORS).length;
  if (unlistedCount) errors.push(`${formatCount(unlistedCount, "other file")} cannot be used either.`);
  if (excessCount) errors.push(`A plant can have five photos, so ${formatCount(excessCount, "photo")} ${excessCount > 1 ? "were" : "was"} left out.`);
  if (errors.length) showMessage(...errors);
  if (!entries.length) return false;
  try {
    await addPhotos(plantId, entries);
  } catch (error) {
    const [{ original, photo }] = entries; // the camera keeps no copy
    showMessage(`Not saved. ${error.message}`, isFromCamera && createButton("Download this photo", () => downloadBlob(original, photo.name)));
    return false;
  }
  navigator.storage?.persist();
  recordPosition(entries.filter(({ photo, file }) => isJustTaken(photo, file, isFromCamera)).map(({ photo }) => photo.id));
  return true;
}
