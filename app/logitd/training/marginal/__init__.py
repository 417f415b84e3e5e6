"""Average marginal effects on the probability of the positive class."""
