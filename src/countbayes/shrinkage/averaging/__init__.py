"""Models of the prior that are weighed by their evidence. The default prior and flags use them."""
