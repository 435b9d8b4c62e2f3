"""Decide on an answer from a head's probabilities: confidence, rejection, fusion and priors."""
