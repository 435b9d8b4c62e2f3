// Operations on arrays of numbers.

export const computeSum = (values) => values.reduce((total, value) => total + value, 0);

/** Return the index of the first maximum of `values`. */
export const findArgmax = (values) => values.reduce((best, value, index) => value > values[best] ? index : best, 0);

/** Return the dot product of `vector` and the values of `other` that start at `offset`. */
export function computeDot(vector, other, offset = 0) {
  let total = 0;
  for (let index = 0; index < vector.length; index++) total += vector[index] * other[offset + index];
  return total;
}

export function computeLogSumExp(scores) {
  const maxScore = scores[findArgmax(scores)];
  return maxScore + Math.log(computeSum(scores.map((score) => Math.exp(score - maxScore))));
}

export function computeLogSoftmax(scores) {
  const logTotal = computeLogSumExp(scores);
  return scores.map((score) => score - logTotal);
}
