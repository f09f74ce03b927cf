"""Fits in the formats of other libraries."""
