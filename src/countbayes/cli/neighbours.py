"""`--neighbours FILE`: the pairs of areas that touch."""

from dataclasses import replace

import pandas as pd

from countbayes.cli.files import Source


def read_neighbours(path: str, beside: Source) -> pd.DataFrame:
    """Its first two columns are labels, read as those of the data's file `beside` it are."""
    source = replace(beside, source=path, separator=None, decimal=None, sheet=None)
    names = source.read({}, others=True).columns[:2]
    return source.read(dict.fromkeys(names, "category"), others=True)
