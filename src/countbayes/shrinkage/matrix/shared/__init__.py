"""The default of `shrink_columns`: a gamma for each column, whose shapes learn from each other."""
