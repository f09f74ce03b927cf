"""Tables that suit every family, the truncated ones included."""

from countbayes.regression.families import FAMILIES


def suited(table, family, count="y"):
    """Without its zeros, if the family has none."""
    return table[table[count] >= FAMILIES[family].least].reset_index(drop=True)
