"""A damaged file is refused, wherever the damage lies."""

from contextlib import suppress

import numpy as np
import pytest

import countbayes as cb


@pytest.mark.filterwarnings("error")
def test_no_flipped_bit_changes_a_fit_or_escapes_as_another_error(tmp_path):
    # An array must outgrow zipfile's first read, which would otherwise reach the checksum at once.
    counts = np.arange(600)
    path = tmp_path / "rates.cb"
    cb.save(cb.shrink(counts, prior=cb.GammaMixture(weights=[1], shapes=[2], rates=[1])), path)
    whole = path.read_bytes()
    first_headers = range(190)
    document_and_directory = range(len(whole) - 600, len(whole), 3)
    for place in (*first_headers, 1000, *document_and_directory):
        damaged = bytearray(whole)
        damaged[place] ^= 1
        path.write_bytes(damaged)
        with suppress(cb.InputError):  # a flip in a date or in padding does no harm
            np.testing.assert_allclose(cb.load(path).posterior.mean(), (counts + 2) / 2)
