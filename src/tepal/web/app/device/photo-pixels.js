// Decode a photo to the network's input, as images/decoding.py does.
// An int8 network amplifies small differences, and browsers' own scaling varies, so this reproduces Pillow's filters.

const FIXED_POINT_BITS = 22;
const JPEG_SCALES = [8, 4, 2], REDUCING_GAP = 3;
const STRIP_PIXELS = 2 ** 20; // bounds the memory, and stays below the browsers' limits on canvas area

const HAMMING = {
  support: 1,
  computeWeight(x) {
    const angle = x * Math.PI;
    return x ? Math.sin(angle) / angle * (Math.fround(0.54) + Math.fround(0.46) * Math.cos(angle)) : 1;
  },
};
const BICUBIC = { support: 2, computeWeight: (x) => x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2 };

/** Return the RGB image of `bitmap` on white, with each block of `factorX` by `factorY` pixels averaged. */
function reduceBitmap(bitmap, factorX, factorY) {
  const { width: sourceWidth, height: sourceHeight } = bitmap;
  const width = Math.ceil(sourceWidth / factorX), height = Math.ceil(sourceHeight / factorY);
  const stripHeight = factorY * Math.min(height, Math.ceil(STRIP_PIXELS / sourceWidth / factorY));
  const context = new OffscreenCanvas(sourceWidth, stripHeight).getContext("2d", { willReadFrequently: true });
  const pixels = new Uint8Array(3 * width * height);
  context.fillStyle = "white";
  for (let top = 0, target = 0; top < sourceHeight; top += stripHeight) {
    const rowCount = Math.min(stripHeight, sourceHeight - top);
    context.fillRect(0, 0, sourceWidth, rowCount);
    context.drawImage(bitmap, 0, -top);
    const { data } = context.getImageData(0, 0, sourceWidth, rowCount);
    for (let y = 0; y < rowCount; y += factorY) {
      const blockHeight = Math.min(factorY, rowCount - y);
      for (let x = 0; x < sourceWidth; x += factorX) {
        const blockWidth = Math.min(factorX, sourceWidth - x), area = blockWidth * blockHeight;
        let red = 0, green = 0, blue = 0;
        for (let row = y; row < y + blockHeight; row++) {
          for (let source = 4 * (row * sourceWidth + x), stop = source + 4 * blockWidth; source < stop; source += 4) {
            red += data[source];
            green += data[source + 1];
            blue += data[source + 2];
          }
        }
        pixels[target++] = red / area + 0.5;
        pixels[target++] = green / area + 0.5;
        pixels[target++] = blue / area + 0.5;
      }
    }
  }
  return { pixels, width, height };
}

/** Return the first input index and the fixed-point weights of each of `size` outputs, which cover `extent` of `length` inputs. */
function computeKernels(length, extent, size, { support, computeWeight }) {
  const scale = Math.fround(extent) / size, filterScale = Math.max(scale, 1), radius = support * filterScale;
  return Array.from({ length: size }, (_, index) => {
    const centre = (index + 0.5) * scale;
    const start = Math.max(0, Math.trunc(centre - radius + 0.5)), stop = Math.min(length, Math.trunc(centre + radius + 0.5));
    const weights = Array.from({ length: stop - start }, (_, offset) => computeWeight(Math.abs(start + offset - centre + 0.5) / filterScale));
    const total = weights.reduce((sum, weight) => sum + weight);
    return { start, weights: Int32Array.from(weights, (weight) => Math.round(weight / total * 2 ** FIXED_POINT_BITS)) };
  });
}

/** Apply `kernels` along the middle axis of `pixels`, whose shape is (any, `length`, `stride`). */
function resampleAxis(pixels, length, stride, kernels) {
  const output = new Uint8ClampedArray(pixels.length / length * kernels.length);
  for (let base = 0, target = 0; base < pixels.length; base += length * stride) {
    for (const { start, weights } of kernels) {
      for (let source = base + start * stride, stop = source + stride; source < stop; source++) {
        let sum = 1 << (FIXED_POINT_BITS - 1);
        for (let tap = 0; tap < weights.length; tap++) sum += weights[tap] * pixels[source + tap * stride];
        output[target++] = sum >> FIXED_POINT_BITS;
      }
    }
  }
  return output;
}

function resizeBitmap(bitmap, size, isJpeg) {
  // Python decodes a JPEG at a reduced scale, and then averages blocks, before it applies the filter.
  const scale = JPEG_SCALES.find((candidate) => isJpeg && candidate * size <= Math.min(bitmap.width, bitmap.height)) ?? 1;
  const sides = [bitmap.width, bitmap.height].map((side) => Math.ceil(side / scale));
  const factors = sides.map((side) => Math.floor(side / size / REDUCING_GAP) || 1);
  const { pixels, width, height } = reduceBitmap(bitmap, scale * factors[0], scale * factors[1]);
  const filter = Math.min(...sides) > size ? HAMMING : BICUBIC;
  const [horizontal, vertical] = [width, height].map((length, axis) => computeKernels(length, sides[axis] / factors[axis], size, filter));
  const isVerticalFirst = height - size > Math.max(2 * (width - size), 0);
  return isVerticalFirst
    ? resampleAxis(resampleAxis(pixels, height, 3 * width, vertical), width, 3, horizontal)
    : resampleAxis(resampleAxis(pixels, width, 3, horizontal), height, 3 * size, vertical);
}

const DECODING_ERRORS = {
  heic: "This browser cannot read HEIC photos. Set the camera to save JPEG, or convert this photo.",
  tif: "This browser cannot read TIFF photos. Convert this photo to JPEG.",
};

/** Resolve to the upright sRGB bytes of the Blob `photo`, with the shape (`size`, `size`, 3). `extension` names its format. */
export async function decodePixels(photo, size, extension) {
  const bitmap = await createImageBitmap(photo).catch(() => {
    throw new Error(DECODING_ERRORS[extension] ?? "It is damaged, too large for this device, or not a photo.");
  });
  try {
    return new Uint8Array(resizeBitmap(bitmap, size, extension === "jpg").buffer);
  } finally {
    bitmap.close();
  }
}
