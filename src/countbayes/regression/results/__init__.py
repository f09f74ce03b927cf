"""A finished fit, and what can be asked of it."""
