// Decode photos and run the networks off the main thread. A message is `{method, input}`, with a port for the reply.

import { computeSimilarities } from "./exemplars.js";
import { detectExtension } from "./images.js";
import { InferenceSession, Tensor, env } from "./onnxruntime.js";
import { decodePixels } from "./photo-pixels.js";

let model = null, queue = Promise.resolve();

async function load({ blobs, inputSize, exemplars }) {
  const readBytes = async (name) => new Uint8Array(await blobs[name].arrayBuffer());
  // More threads would need cross-origin isolation, which few static hosts provide.
  Object.assign(env.wasm, { numThreads: 1, wasmBinary: await readBytes("runtime") });
  const encoder = await InferenceSession.create(await readBytes("encoder"));
  const head = await InferenceSession.create(await readBytes("head"));
  env.wasm.wasmBinary = undefined;
  model = { encoder, head, inputSize, exemplars, signatures: new Int8Array(await blobs.signatures.arrayBuffer()) };
}

async function predict(photo) {
  const { encoder, head, inputSize, exemplars, signatures } = model;
  const header = new Uint8Array(await photo.slice(0, 32).arrayBuffer());
  const pixels = await decodePixels(photo, inputSize, detectExtension(header, ".tif")).catch((error) => {
    throw Object.assign(error, { isPhotoError: true });
  });
  const features = await encoder.run({ [encoder.inputNames[0]]: new Tensor("uint8", pixels, [inputSize, inputSize, 3]) });
  const outputs = await head.run({ features: features[encoder.outputNames[0]] }), vector = outputs.vector.data;
  if (!vector.every(Number.isFinite)) throw Object.assign(new Error("The model's output for it is not finite."), { isPhotoError: true });
  return {
    vector,
    logProbabilities: Array.from(outputs.log_probabilities.data),
    subclassLogits: outputs.subclass_logits.data,
    ...computeSimilarities(vector, signatures, exemplars),
  };
}

// A session runs one call at a time, and so does the decoding of large photos.
onmessage = ({ data: { method, input }, ports: [port] }) => {
  queue = queue.then(() => ({ load, predict })[method](input)).then(
    (output) => port.postMessage({ output }),
    (error) => port.postMessage({ error: { message: String(error?.message ?? error), isPhotoError: error?.isPhotoError } }),
  );
};
