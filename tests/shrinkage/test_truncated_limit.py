import numpy as np
import pytest

import countbayes as cb


def test_the_log_series_limit_warns_and_keeps_its_posteriors():
    counts, weights = np.array([1, 2, 3, 30]), np.array([40, 9, 3, 1])
    with pytest.warns(cb.FitWarning, match="unseen zeros"):
        fit = cb.shrink(counts, weights=weights, truncated=True, prior="gamma")
    # At shape 0 each posterior mean is count · p, where the log-series mean fixes p.
    p = fit.posterior.mean() / counts
    mean = -p / ((1 - p) * np.log1p(-p))
    np.testing.assert_allclose(mean, np.average(counts, weights=weights), rtol=1e-4)
