"""A shrinkage fit, and what users ask of it."""
