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
    first_headers, document_and_directory = range(190), range(len(whole) - 600, len(whole))
    for place in (*first_headers, 1000, *document_and_directory):
        for bit in range(8) if place in first_headers else [place % 8]:
            damaged = bytearray(whole)
            damaged[place] ^= 1 << bit
            path.write_bytes(damaged)
            with suppress(cb.InputError):  # a flip in a date or in padding does no harm
                np.testing.assert_allclose(cb.load(path).posterior.mean(), (counts + 2) / 2)
