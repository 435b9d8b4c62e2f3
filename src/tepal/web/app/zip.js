// Write an uncompressed ZIP archive (PKWARE's APPNOTE 6.3). Offsets always use ZIP64, so the archive may exceed 4 GB.

const VERSION = 45, UTF8_FLAG = 0x800, ZIP64_EXTRA_ID = 1, ZIP64_PLACEHOLDER = 0xffffffff;
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, remainder) => {
  for (let bit = 0; bit < 8; bit++) remainder = (remainder >>> 1) ^ (remainder & 1 ? 0xedb88320 : 0);
  return remainder;
});

function computeCrc32(bytes) {
  let crc = -1;
  for (let index = 0; index < bytes.length; index++) crc = CRC_TABLE[(crc ^ bytes[index]) & 255] ^ (crc >>> 8);
  return ~crc >>> 0;
}

/** Encode `fields`, which are pairs of a byte count and an unsigned integer, in little-endian order. */
const packIntegers = (...fields) => Uint8Array.from(fields.flatMap(([length, value]) => Array.from({ length }, (_, index) => Math.floor(value / 256 ** index) % 256)));

function encodeDosTime(date) {
  const day = (date.getFullYear() - 1980) << 9 | (date.getMonth() + 1) << 5 | date.getDate();
  return day * 2 ** 16 + (date.getHours() << 11 | date.getMinutes() << 5 | date.getSeconds() >> 1);
}

/** Return the archive of `entries`, an async iterable of `{name, blob, date}`. One entry at a time is in memory. */
export async function createZip(entries) {
  const parts = [], directoryParts = [];
  let offset = 0, entryCount = 0;
  for await (const { name, blob, date } of entries) {
    const nameBytes = new TextEncoder().encode(name), crc = computeCrc32(new Uint8Array(await blob.arrayBuffer()));
    const fields = [[2, VERSION], [2, UTF8_FLAG], [2, 0], [4, encodeDosTime(date)], [4, crc], [4, blob.size], [4, blob.size], [2, nameBytes.length]];
    const localHeader = packIntegers([4, 0x04034b50], ...fields, [2, 0]);
    const extraField = packIntegers([2, ZIP64_EXTRA_ID], [2, 8], [8, offset]);
    // The 10 zero bytes are the comment length, the disk number and the file attributes.
    const centralHeader = packIntegers([4, 0x02014b50], [2, VERSION], ...fields, [2, extraField.length], [10, 0], [4, ZIP64_PLACEHOLDER]);
    parts.push(localHeader, nameBytes, blob);
    directoryParts.push(centralHeader, nameBytes, extraField);
    offset += localHeader.length + nameBytes.length + blob.size;
    entryCount++;
  }
  const directory = new Blob(directoryParts), shortCount = Math.min(entryCount, 0xffff);
  const zip64End = packIntegers([4, 0x06064b50], [8, 44], [2, VERSION], [2, VERSION], [8, 0], [8, entryCount], [8, entryCount], [8, directory.size], [8, offset]);
  const zip64Locator = packIntegers([4, 0x07064b50], [4, 0], [8, offset + directory.size], [4, 1]);
  const end = packIntegers([4, 0x06054b50], [4, 0], [2, shortCount], [2, shortCount], [4, directory.size], [4, ZIP64_PLACEHOLDER], [2, 0]);
  return new Blob([...parts, directory, zip64End, zip64Locator, end], { type: "application/zip" });
}
