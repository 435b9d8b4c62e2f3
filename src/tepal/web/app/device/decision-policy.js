// A port of `DecisionPolicy` in calibration/decisions.py, for a model with a calibrator.
// `policy` comes from exporting/app_data.py, and includes the constants. Tests compare the two implementations.

import { computeConfidence, computeLogit, computeLogPrior } from "./confidence.js";
import { computeDuplicateWeights, findOutlier, fuseLogProbabilities } from "./fusion.js";
import { computeDot, computeLogSoftmax, computeSum, findArgmax } from "./vectors.js";

/** Return the sum of the species' `probabilities` for each taxon. `taxa` has each species' taxon index. */
function sumByTaxon(probabilities, taxa) {
  const sums = [];
  taxa.forEach((taxon, species) => sums[taxon] = (sums[taxon] ?? 0) + probabilities[species]);
  return sums;
}

const listMembers = (taxa, taxon) => [...taxa.keys()].filter((species) => taxa[species] === taxon);
const sumMembers = (probabilities, members) => computeSum(members.map((species) => probabilities[species]));

/** Return the median of `scores`, weighted by `weights`. */
function computeMedian(scores, weights) {
  let remainingWeight = computeSum(weights) / 2 - 1e-9;
  const order = [...scores.keys()].sort((first, second) => scores[second] - scores[first]);
  return scores[order.find((index) => (remainingWeight -= weights[index]) <= 0)];
}

export class DecisionPolicy {
  constructor(policy) {
    Object.assign(this, policy);
  }

  /**
   * Return `{logProbabilities, rank, species, confidence, unknownScore, unknownReason, outlierIndex}` for one plant.
   * Each of `photos` has `logProbabilities`, `vector`, and `speciesSimilarities` (the cosine to each species' nearest exemplar).
   * In the result, `species` is the index of a member of the named taxon.
   */
  decide(photos, position) {
    const logPrior = position && this.geographicPrior && computeLogPrior(this.geographicPrior, position, this.constants);
    const observation = this.#fusePhotos(photos, logPrior), { outlierIndex } = observation;
    const logProbabilities = this.#applyPrior(observation.logProbabilities, logPrior);
    const estimates = this.ranks.map((rank) => this.#estimateRank(rank, logProbabilities, observation));
    const [{ confidence, isUnfamiliar }] = estimates;
    const unknownScore = computeLogit(this.ranks[0].threshold, this.constants) - computeLogit(confidence, this.constants);
    const answer = estimates.find((estimate) => estimate?.isAccepted);
    if (answer) return { logProbabilities, unknownScore, rank: answer.rank, species: answer.species, confidence: answer.confidence };
    const unknownReason = outlierIndex !== undefined ? "disagreement" : isUnfamiliar ? "unfamiliar" : "undecided";
    return { logProbabilities, unknownScore, rank: "unknown", unknownReason, outlierIndex };
  }

  #applyPrior(logProbabilities, logPrior) {
    return logPrior ? computeLogSoftmax(logProbabilities.map((score, species) => score + logPrior[species])) : logProbabilities;
  }

  #fusePhotos(photos, logPrior) {
    if (photos.length === 1) return { photos, logProbabilities: photos[0].logProbabilities, weights: [1], votes: [] };
    const { constants, fusion } = this, scores = photos.map((photo) => photo.logProbabilities);
    const votes = photos.map((photo) => {
      const posterior = this.#applyPrior(photo.logProbabilities, logPrior);
      const { isUnfamiliar, familiarity } = this.#estimateRank(this.ranks[0], posterior, this.#fusePhotos([photo]));
      return {
        probabilities: posterior.map(Math.exp),
        isDiscounted: isUnfamiliar && familiarity <= 0.5,
        isComparable: !isUnfamiliar || familiarity > constants.MIN_COMPARABLE_FAMILIARITY,
      };
    });
    let weights = computeDuplicateWeights(photos.map((photo) => photo.vector), fusion);
    const outlierIndex = findOutlier(scores, weights.map((weight, index) => weight * votes[index].isComparable), fusion, constants);
    if (!votes.every((vote) => vote.isDiscounted)) {
      weights = weights.map((weight, index) => votes[index].isDiscounted ? weight * constants.UNFAMILIAR_PHOTO_WEIGHT : weight);
    }
    return { photos, logProbabilities: fuseLogProbabilities(scores, weights, fusion), weights, votes, outlierIndex };
  }

  #rankTaxa(logProbabilities, taxa) {
    const sums = sumByTaxon(logProbabilities.map(Math.exp), taxa), top = findArgmax(sums);
    const otherSums = sums.with(top, 0), otherTotal = computeSum(otherSums);
    const logOdds = Math.min(Math.log(sums[top] / otherTotal), this.constants.MAX_LOG_ODDS);
    return { top, runnerUp: otherTotal > 0 ? findArgmax(otherSums) : top, logOdds };
  }

  /** Return the confidence in the top taxon of `rank`, or null if that taxon cannot be the answer. */
  #estimateRank({ name, taxa, isAnswerable, threshold, model }, posterior, observation) {
    const { constants } = this, { top, logOdds } = this.#rankTaxa(posterior, taxa);
    if (!isAnswerable[top]) return null;
    const members = listMembers(taxa, top), probability = sumMembers(observation.logProbabilities.map(Math.exp), members);
    const minProbability = name === "species" ? constants.MIN_PROBABILITY_WITHOUT_PRIOR : constants.MIN_PROBABILITY;
    const isSupported = observation.outlierIndex === undefined && !this.#isOutvoted(members, observation) && probability >= minProbability;
    if (!isSupported && name !== "species") return null;
    const features = this.#collectFeatures(taxa, observation);
    const estimate = computeConfidence(model, features, logOdds - features.logOdds, constants);
    const confidence = isSupported ? estimate.confidence : Math.min(estimate.confidence, constants.MAX_UNSUPPORTED_CONFIDENCE, probability);
    const isUnfamiliar = estimate.isUnfamiliar && estimate.confidence <= threshold;
    return { rank: name, species: members[0], confidence, isAccepted: confidence > threshold, isUnfamiliar, familiarity: estimate.familiarity };
  }

  #isOutvoted(members, { votes, weights }) {
    const { HIGH_PROBABILITY, MIN_PROBABILITY, CONTRADICTION_ODDS } = this.constants;
    let votesFor = 0, votesAgainst = 0;
    for (const [index, { probabilities, isDiscounted }] of votes.entries()) {
      if (isDiscounted) continue;
      const top = findArgmax(probabilities), isConfident = probabilities[top] >= HIGH_PROBABILITY;
      const genusSums = sumByTaxon(probabilities, this.genusIndices);
      const contradicts = genusSums[findArgmax(genusSums)] >= Math.max(MIN_PROBABILITY, CONTRADICTION_ODDS * sumMembers(probabilities, members));
      if (members.includes(top)) votesFor += weights[index] * isConfident;
      else if (isConfident || contradicts) votesAgainst += weights[index];
    }
    return votesAgainst > 0 && votesAgainst >= votesFor - 1e-9;
  }

  /** Return the `ConfidenceFeatures` of the top taxon without priors. */
  #collectFeatures(taxa, { photos, logProbabilities, weights }) {
    const { top, runnerUp, logOdds } = this.#rankTaxa(logProbabilities, taxa), direction = this.backgroundDirection;
    const [similarity, runnerUpSimilarity] = [top, runnerUp].map((taxon) => {
      const members = listMembers(taxa, taxon);
      return computeMedian(photos.map((photo) => Math.max(...members.map((species) => photo.speciesSimilarities[species]))), weights);
    });
    const backgroundScore = direction ? computeMedian(photos.map(({ vector }) => Math.min(computeDot(vector, direction) - 1, 0)), weights) : 0;
    const photoCount = sumMembers(this.photoCounts, listMembers(taxa, top));
    return { similarity, logOdds, similarityMargin: similarity - runnerUpSimilarity, photoCount, backgroundScore };
  }
}
