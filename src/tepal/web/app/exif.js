// Read the capture time and the GPS position from EXIF.

import { decodeLatin1 } from "./images.js";

// What precedes the TIFF header: in JPEG, HEIC and AVIF; in PNG; in WebP; and in TIFF.
const EXIF_START = /(Exif\0\0|eXIf|EXIF.{4}|^)(?:II\*\0|MM\0\*)/s;
const MAX_JPEG_HEADER_BYTES = 2 ** 18, ENTRY_BYTES = 12;
const EXIF_IFD = 0x8769, GPS_IFD = 0x8825, DATE_TIME_ORIGINAL = 0x9003, DATE_TIME_DIGITIZED = 0x9004, OFFSET_TIME_ORIGINAL = 0x9011;
const GPS_LATITUDE_REF = 1, GPS_LATITUDE = 2, GPS_LONGITUDE_REF = 3, GPS_LONGITUDE = 4;

/** Reads tags by the offset of their directory entry. An offset outside `bytes` throws a RangeError. */
class TiffReader {
  constructor(bytes) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.bytes = bytes;
    this.isLittleEndian = bytes[0] === 0x49;
  }

  readUint32(offset) {
    return this.view.getUint32(offset, this.isLittleEndian);
  }

  /** Return the entry offsets by tag of the directory whose offset is stored at `pointerOffset`. */
  readDirectory(pointerOffset) {
    const start = this.readUint32(pointerOffset), length = this.view.getUint16(start, this.isLittleEndian);
    const entries = Array.from({ length }, (_, index) => start + 2 + index * ENTRY_BYTES);
    return new Map(entries.map((entry) => [this.view.getUint16(entry, this.isLittleEndian), entry]));
  }

  readSubdirectory(tag) {
    const entry = this.readDirectory(4).get(tag);
    return entry ? this.readDirectory(entry + 8) : new Map();
  }

  readText(entry) {
    if (!entry) return "";
    const length = this.readUint32(entry + 4), start = length <= 4 ? entry + 8 : this.readUint32(entry + 8);
    return decodeLatin1(this.bytes.subarray(start, start + length)).split("\0")[0].trim();
  }

  /** Return the degrees of an entry with three rationals: degrees, minutes and seconds. */
  readAngle(entry) {
    if (!entry) return NaN;
    const start = this.readUint32(entry + 8);
    return [0, 1, 2].reduce((sum, index) => sum + this.readUint32(start + 8 * index) / this.readUint32(start + 8 * index + 4) / 60 ** index, 0);
  }
}

function readCaptureTime(reader) {
  const tags = reader.readSubdirectory(EXIF_IFD);
  const text = reader.readText(tags.get(DATE_TIME_ORIGINAL) ?? tags.get(DATE_TIME_DIGITIZED));
  const match = text.match(/^(\d{4}).(\d\d).(\d\d).(\d\d:\d\d:\d\d)/);
  const offset = reader.readText(tags.get(OFFSET_TIME_ORIGINAL)).match(/^[+-]\d\d:\d\d$/)?.[0] ?? ""; // none is the device's
  return (match && Date.parse(`${match[1]}-${match[2]}-${match[3]}T${match[4]}${offset}`)) || null;
}

function readPosition(reader) {
  const tags = reader.readSubdirectory(GPS_IFD);
  const [latitude, longitude] = [[GPS_LATITUDE, GPS_LATITUDE_REF], [GPS_LONGITUDE, GPS_LONGITUDE_REF]].map(([angleTag, hemisphereTag]) => {
    const hemisphere = reader.readText(tags.get(hemisphereTag)).toUpperCase();
    return reader.readAngle(tags.get(angleTag)) * ({ N: 1, E: 1, S: -1, W: -1 }[hemisphere] ?? NaN);
  });
  const isValid = Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180 && (latitude || longitude); // (0, 0) is missing
  return isValid ? { latitude, longitude } : null;
}

/** Return the `time` in milliseconds since 1970 and the `position` in the file `bytes`. A missing or malformed one is null. */
export function readExif(bytes) {
  const match = EXIF_START.exec(decodeLatin1(bytes[0] === 0xff ? bytes.subarray(0, MAX_JPEG_HEADER_BYTES) : bytes));
  const [time, position] = [readCaptureTime, readPosition].map((readValue) => {
    try {
      return match && readValue(new TiffReader(bytes.subarray(match.index + match[1].length)));
    } catch (error) {
      if (error instanceof RangeError) return null;
      throw error;
    }
  });
  return { time, position };
}
