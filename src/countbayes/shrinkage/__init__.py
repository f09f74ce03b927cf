"""Empirical Bayes: count ~ Poisson(exposure · rate), rate ~ g, with g learned from the rows."""
