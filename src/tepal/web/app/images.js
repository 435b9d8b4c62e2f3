// Recognize, decode and resize image files.

// File extensions, by a pattern for the first bytes.
const SIGNATURES = {
  jpg: /^\xff\xd8\xff/,
  png: /^.PNG/s,
  webp: /^RIFF.{4}WEBP/s,
  avif: /^.{4}ftyp(avi[fs]|mif1.*avif)/s,
  heic: /^.{4}ftyp(he[iv][cmsx]|m[is]f1)/s,
  gif: /^GIF8/,
  bmp: /^BM.{4}\0{4}/s,
  tif: /^(II[*+]\0|MM\0[*+])/,
};

/** Return a string with one character for each of `bytes`. ASCII and the bytes from 0xA0 keep their codes. */
export const decodeLatin1 = (bytes) => new TextDecoder("latin1").decode(bytes);

/** Return the extension for the format of `bytes`, or undefined if it is not a supported photo format. */
export function detectExtension(bytes, fileName) {
  const header = decodeLatin1(bytes.subarray(0, 32));
  const extension = Object.keys(SIGNATURES).find((name) => SIGNATURES[name].test(header));
  const isCameraRaw = extension === "tif" && !/\.tiff?$/i.test(fileName); // most RAW formats are TIFF containers
  return isCameraRaw ? undefined : extension;
}

/** Resolve to an upright ImageBitmap, or to null if the browser cannot decode `blob`. */
export const decodeImage = (blob) => createImageBitmap(blob).catch(() => null);

/** Resolve to a JPEG of `bitmap` whose shorter side is at most `maxSide`, or to null on failure. This closes `bitmap`. */
export function encodeJpeg(bitmap, maxSide, quality) {
  const scale = Math.min(1, maxSide / Math.min(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.round(side * scale));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height); // as in Python, transparent pixels are white
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", quality));
}
