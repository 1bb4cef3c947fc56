"""The bars of the calibration plot."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint

import penreg


@pytest.mark.parametrize("is_survival", [False, True])
def test_a_group_with_no_events_has_wilsons_interval(is_survival):
    random = np.random.default_rng(0)
    x = random.normal(size=400)
    event = x + 0.3 * random.normal(size=400) > 0.5
    data = pd.DataFrame({"x": x, "event": event, "time": np.where(event, random.random(400), 2)})
    if is_survival:
        validation = penreg.fit("Surv(time, event) ~ x", data).validate(repeats=1, time=1)
    else:
        validation = penreg.fit("event ~ x", data, family="binomial").validate(repeats=1)
    lowest_bar = validation.plot().collections[0].get_segments()[0][:, 1]
    np.testing.assert_allclose(lowest_bar, proportion_confint(0, 40, method="wilson"), atol=0.003)
