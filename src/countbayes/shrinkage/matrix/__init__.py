"""`shrink_columns`: one problem for each column of a matrix."""
