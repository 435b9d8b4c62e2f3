// Combine the photos of one plant: a port of calibration/fusion.py and calibration/disagreement.py.

import { computeDot, computeLogSoftmax, computeLogSumExp, computeSum } from "./vectors.js";

/** Return weights that sum to 1 over duplicates. */
export const computeDuplicateWeights = (vectors, { duplicateSimilarity }) => vectors.map((vector, index) =>
  1 / vectors.filter((other, otherIndex) => otherIndex === index || computeDot(vector, other) >= duplicateSimilarity).length);

/** Return the log-probabilities of the observation. `scores` has those of each photo. */
export function fuseLogProbabilities(scores, weights, { correlation }) {
  const weightSum = computeSum(weights), photoCount = Math.max(weightSum, 1);
  const effectiveCount = photoCount / (1 + (photoCount - 1) * correlation);
  return computeLogSoftmax(scores[0].map((_, species) => effectiveCount * computeDot(weights, scores.map((row) => row[species])) / weightSum));
}

/** Return the index of the photo that fits least, or undefined if the photos agree. A weight of 0 excludes a photo. */
export function findOutlier(scores, weights, fusion, { MIN_BAYES_FACTOR, MIN_CONFLICT_FRACTION, TIE_TOLERANCE }) {
  if (weights.filter(Boolean).length < 2) return undefined;
  const logFactors = scores.map((row, index) => {
    if (!weights[index]) return Infinity;
    const others = fuseLogProbabilities(scores, weights.with(index, 0), fusion);
    return computeLogSumExp(row.map((score, species) => score + others[species])) - computeLogSumExp(row) + Math.log(row.length);
  });
  const conflictWeight = computeSum(weights.filter((_, index) => logFactors[index] < Math.log(MIN_BAYES_FACTOR)));
  if (conflictWeight / computeSum(weights) < MIN_CONFLICT_FRACTION - TIE_TOLERANCE) return undefined;
  return logFactors.findLastIndex((logFactor) => logFactor <= Math.min(...logFactors) + TIE_TOLERANCE);
}
