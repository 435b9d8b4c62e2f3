// When and where a photo was taken: from its EXIF, or from the browser if it was taken just now.

import { notifyChange } from "./events.js";
import { updatePhoto } from "./notebook.js";

const MAX_PHOTO_AGE_MS = 120_000; // for which the current position is the photo's, as in `tepal survey`
const MAX_FILE_AGE_MS = 900_000; // as `MAX_OLDEST_AGE` in `tepal survey`
const FIX_OPTIONS = { enableHighAccuracy: true, maximumAge: 10_000, timeout: 45_000 };
const MAX_FIX_DELAY_MS = 120_000; // the timeout excludes the permission prompt and time in the background
/** "pending", "denied" or "unavailable", by the id of a photo for which a position was requested. */
export const fixStates = new Map();

/** Return whether a gallery `file` was last modified too long before `addedTime` to belong to this visit. */
export const isModifiedEarlier = (file, addedTime) => addedTime - file.lastModified > MAX_FILE_AGE_MS;

export const isCapturedEarlier = ({ captureTime, addedTime, isOldFile = false }) =>
  captureTime === null ? isOldFile : Math.abs(addedTime - captureTime) > MAX_PHOTO_AGE_MS;

/** Return whether `photo` was just taken. Gallery pickers may set `file.lastModified` to the present, so only EXIF proves it for them. */
export function isJustTaken(photo, file, isFromCamera) {
  if (photo.captureTime !== null) return !isCapturedEarlier(photo);
  return isFromCamera && photo.addedTime - file.lastModified <= MAX_PHOTO_AGE_MS;
}

export function getPlantTime({ photos: [photo] }) {
  return (isCapturedEarlier(photo) && photo.captureTime) || photo.addedTime;
}

export function getPlantPosition({ photos }) {
  return photos.map((photo) => photo.position ?? photo.exifPosition).find(Boolean);
}

/** Ask the browser for the position, and store it with each photo of `photoIds`. */
export async function recordPosition(photoIds) {
  if (!isSecureContext || !photoIds.length) return;
  function setState(state) {
    for (const id of photoIds) fixStates.set(id, state);
    notifyChange();
  }
  setState("pending");
  const startTime = Date.now();
  const { coords, code } = await new Promise((resolve) => navigator.geolocation.getCurrentPosition(resolve, resolve, FIX_OPTIONS));
  try {
    if (!coords || Date.now() - startTime > MAX_FIX_DELAY_MS) return;
    const { latitude, longitude, accuracy } = coords;
    for (const id of photoIds) await updatePhoto(id, { position: { latitude, longitude, accuracy } });
  } finally {
    setState(code === GeolocationPositionError.PERMISSION_DENIED ? "denied" : "unavailable");
  }
}
