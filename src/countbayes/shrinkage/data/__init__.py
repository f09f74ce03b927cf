"""The rows from which a prior is learned, and the steps that come before it."""
