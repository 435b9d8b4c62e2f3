// Ports of `ConfidenceModel.predict` in calibration/confidence.py, and of calibration/geographic_prior.py.

import { computeDot, computeSum, findArgmax } from "./vectors.js";

const RADIANS_PER_DEGREE = Math.PI / 180;

const computeSigmoid = (logit) => 1 / (1 + Math.exp(-logit));

export function computeLogit(probability, { EPSILON }) {
  const clipped = Math.min(Math.max(probability, EPSILON), 1 - EPSILON);
  return Math.log(clipped / (1 - clipped));
}

/** Return `{confidence, familiarity, isUnfamiliar}`. `priorGain` is the change in the top log-odds from the geographic prior. */
export function computeConfidence(model, { similarity, logOdds, similarityMargin, photoCount, backgroundScore }, priorGain, constants) {
  const design = [similarity, Math.asinh(logOdds), similarityMargin, Math.log(photoCount), backgroundScore];
  const computeLinear = ([coefficients, intercept]) => computeDot(design, coefficients) + intercept;
  const familiarity = computeSigmoid(computeLinear(model.familiarity)) * computeSigmoid(model.outlierSlope * (similarity - model.outlierSimilarity));
  const accuracy = computeSigmoid(Math.min(computeLinear(model.accuracy), logOdds + Math.log(constants.MAX_ODDS_GAIN)) + priorGain);
  const [slope, intercept] = model.scaling;
  const confidence = computeSigmoid(slope * computeLogit(familiarity * accuracy, constants) + intercept);
  return { confidence, familiarity, isUnfamiliar: 1 - familiarity > familiarity * (1 - accuracy) };
}

/** Return the centre of the one-degree `cell` as a unit vector. */
function getCellVector(cell) {
  const north = (Math.floor(cell / 360) - 89.5) * RADIANS_PER_DEGREE, east = (cell % 360 - 179.5) * RADIANS_PER_DEGREE;
  return [Math.cos(north) * Math.cos(east), Math.cos(north) * Math.sin(east), Math.sin(north)];
}

/** Return each species' log-prior at a position in degrees. `counts` has rows of a species, a cell and a count. */
export function computeLogPrior({ counts, totalCounts, bandwidth }, { latitude, longitude }, { PSEUDO_COUNT, DENSITY_FLOOR, MAX_PRIOR_ODDS }) {
  const origin = getCellVector(Math.floor(Math.min(latitude + 90, 179)) * 360 + Math.floor(longitude + 180) % 360);
  const localCounts = totalCounts.map(() => 0), variance = (bandwidth * RADIANS_PER_DEGREE) ** 2;
  for (const [species, cell, count] of counts) localCounts[species] += count * Math.exp((computeDot(origin, getCellVector(cell)) - 1) / variance);
  const observedCount = Math.max(totalCounts.filter(Boolean).length, 1);
  const meanDensity = computeSum(localCounts.map((count, species) => count / Math.max(totalCounts[species], 1))) / observedCount;
  const densities = localCounts.map((count, species) => (count + PSEUDO_COUNT * meanDensity) / (totalCounts[species] + PSEUDO_COUNT) + DENSITY_FLOOR);
  const maxDensity = densities[findArgmax(densities)];
  return densities.map((density) => Math.log(Math.max(density / maxDensity, 1 / MAX_PRIOR_ODDS)));
}
