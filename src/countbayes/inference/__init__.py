"""Optimisers, samplers and diagnostics. Nothing here knows about counts."""
