"""Gamma mixtures, their likelihoods, and the searches for the best of them."""
