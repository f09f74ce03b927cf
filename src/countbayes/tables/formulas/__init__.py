"""From a formula's text to the columns of a model."""
