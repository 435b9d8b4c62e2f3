// Compare photos with the exemplars (the stored training photos), as calibration/exemplars.py and `Predictor.explain` do.
// In `exemplars`, those of species i have the indices from bounds[i] to bounds[i + 1], and `subclassBounds` is analogous.

import { computeDot, findArgmax } from "./vectors.js";

/** Return the cosines of `vector` with each exemplar, and with each species' nearest one. `signatures` is an Int8Array. */
export function computeSimilarities(vector, signatures, { scales, bounds }) {
  const similarities = scales.map((scale, index) => scale * computeDot(vector, signatures, index * vector.length));
  return { similarities, speciesSimilarities: bounds.slice(1).map((stop, species) => Math.max(...similarities.slice(bounds[species], stop))) };
}

/** Return the indices of the nearest of the `exampleIndices` of `species`, in the subclass that best matches any one of `photos`. */
export function findNeighbours(photos, species, { exampleIndices, subclasses, subclassBounds, neighbourCount }) {
  const indices = exampleIndices[species];
  const rankings = photos.map(({ similarities, subclassLogits }) => {
    const subclass = findArgmax(subclassLogits.slice(subclassBounds[species], subclassBounds[species + 1]));
    const members = indices.filter((index) => subclasses[index] === subclass);
    return (members.length ? members : indices).toSorted((first, second) => similarities[second] - similarities[first]);
  });
  return rankings[findArgmax(rankings.map(([nearest], index) => photos[index].similarities[nearest]))].slice(0, neighbourCount);
}
