"""When a path may run in single precision, which halves the memory traffic that bounds its speed."""

from __future__ import annotations

import numpy as np

from penreg.arrays import Array
from penreg.solvers.null import NullModel


def single_precision_noise(model: NullModel, tolerances: Array) -> float | None:
    """Return a bound on a gradient's error in single precision, or None if that is unsafe or gains little."""
    sample = model.sample
    if sample.n * sample.p < 50_000 or model.regularizer.needs_matrix or not sample.family.allows_single:
        return None
    if sample.sums is not None:
        # Only the inner solver's matrix is rounded; gradients come from the exact Gram.
        return 0.0 if sample.p > 500 and tolerances.min() >= 1e-6 * model.unit else None
    magnitudes = np.append(np.sqrt(sample.variance[sample.variance > 0]), [model.unit, np.sqrt(sample.total)])
    if magnitudes.min() < 1e-6 or magnitudes.max() > 1e6:
        return None
    size = sample.gradient_scale if sample.family.quadratic else sample.curvature * (2 + np.abs(sample.start).max())
    noise = 2e-7 * float(size) * max(model.spread, 1.0)
    return noise if tolerances[0] > 3 * noise else None
