"""Regression and shrinkage together."""
