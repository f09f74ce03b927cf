import pandas as pd
import pytest

import countbayes as cb
from countbayes.tables.neighbours import read_map

AREAS = pd.DataFrame({"area": ["Alba", "Bréda", "Cork"]})


@pytest.mark.parametrize("label", ["BRÉDA", "Bréda.", "Bre\u0301da", "Ｂréda", " Bréda"])
def test_a_second_spelling_does_not_become_an_area(label):
    with pytest.raises(cb.InputError, match="there is also an area 'Bréda'"):
        read_map([("Alba", "Bréda"), (label, "Cork")], AREAS)


def test_areas_without_data_and_labels_that_the_data_tell_apart_are_kept():
    assert len(read_map([("Alba", "Bréda"), ("Dale", "Cork")], AREAS).areas) == 4
    cased = pd.DataFrame({"area": ["a", "A", "b"]})
    assert len(read_map([("a", "A"), ("b", "B")], cased).areas) == 4
