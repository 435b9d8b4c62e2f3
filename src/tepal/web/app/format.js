// Text formatting.

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function formatPercent(probability) {
  if (probability >= 0.995) return "over 99%";
  return probability < 0.005 ? "under 1%" : `${Math.round(100 * probability)}%`;
}

export const formatBytes = (count) => count >= 1e9 ? `${(count / 1e9).toFixed(1)} GB` : `${Math.ceil(count / 1e6)} MB`;

const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
export const formatDate = (time) => dateFormat.format(new Date(time));
export const formatTime = (time) => timeFormat.format(new Date(time));

/** Return `date` in ISO 8601, in the device's time zone and with its UTC offset. */
export function formatLocalIsoTime(date = new Date()) {
  const offsetMinutes = -date.getTimezoneOffset();
  const localTime = new Date(date.getTime() + offsetMinutes * 60_000).toISOString().slice(0, 19);
  const offset = new Date(Math.abs(offsetMinutes) * 60_000).toISOString().slice(11, 16);
  return `${localTime}${offsetMinutes < 0 ? "-" : "+"}${offset}`;
}

export function formatPosition({ latitude, longitude, accuracy }) {
  const formatAngle = (angle, hemispheres) => `${Math.abs(angle).toFixed(5)}°\u00a0${hemispheres[+(angle < 0)]}`;
  return `${formatAngle(latitude, "NS")}, ${formatAngle(longitude, "EW")}${accuracy ? ` ±\u00a0${Math.ceil(accuracy)}\u00a0m` : ""}`;
}

/** Return `text` in lower case and without diacritics. */
export const normalizeSearchText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
