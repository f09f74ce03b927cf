"""Maximum likelihood, the Laplace fit and chains."""
