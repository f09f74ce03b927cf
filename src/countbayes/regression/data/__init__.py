"""From a table or a matrix to standardised designs."""
