"""What the summary of an ncvreg fit holds, and how it prints."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import check_count, check_number

#: The line under the heading of R's summaries.
SUMMARY_RULE = "-" * 49
#: R prints a smaller rate or p-value as a bound.
_SMALLEST_SHOWN = 1e-4


@explains_mistakes
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NcvregSummary:
    """What `Ncvreg.summary` returns. It prints as R's summary does.

    Attributes
    ----------
    penalty, model : str
        The name of the penalty, and "linear", "logistic", "Poisson" or "Cox".
    n, p : int
        The number of rows and of columns.
    lambda_ : float
        The lambda of the fit.
    nvars : int
        Its number of nonzero slopes.
    custom : bool
        Whether `number` or `cutoff` chose the rows of `table`, which otherwise has the selected columns.
    table : DataFrame
        "Estimate", "z", the local "mfdr" and "Selected", for penalized columns.
    unpen_table : DataFrame or None
        Classical tests of any unpenalized columns, as in `LocalMfdr`.

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> data = stackloss.load_pandas()
    >>> r.ncvreg(data.exog, data.endog).summary(1).table.index.tolist()
    ['AIRFLOW', 'WATERTEMP']
    """

    penalty: str
    model: str
    n: int
    p: int
    lambda_: float
    nvars: int
    custom: bool
    table: pd.DataFrame
    unpen_table: pd.DataFrame | None

    def __repr__(self) -> str:
        heading = [title(self.penalty, self.model, self.n, self.p), f"At lambda={self.lambda_:.4f}:", SUMMARY_RULE]
        if not self.custom:
            heading.append(f"  Nonzero coefficients         : {self.nvars:3}")
        return "\n".join(heading + self._findings())

    def _findings(self) -> list[str]:
        """Return the lines on the rates, and the tables."""
        rates = self.table["mfdr"]
        lines = []
        if self.custom:
            lines.append(f"  Features satisfying criteria       : {len(rates)}")
        if len(rates) and self.custom:
            lines.append(f"  Average mfdr among chosen features : {rates.mean():.3g}")
        elif len(rates):
            # R calls this the expected number of nonzero coefficients. It is that of the false ones among them.
            lines.append(f"  Expected nonzero coefficients: {rates.sum():6.2f}")
            lines.append(f"  {f'Average mfdr ({len(rates)} features)':29}: {rates.mean():7.3f}")
        if len(rates):
            lines += ["", _as_text(self.table)]
        if self.unpen_table is not None:
            lines += ["", "Unpenalized variables:", _as_text(self.unpen_table)]
        return lines


def title(penalty: str, model: str, n: int, p: int) -> str:
    """Return the first line of R's summaries."""
    return f"{penalty}-penalized {model} regression with n={n}, p={p}"


def rows_to_show(table: pd.DataFrame, number: float | None, cutoff: float | None, *, sort: bool) -> pd.DataFrame:
    """Return the `number` rows with the least rates among those under `cutoff`; with neither, the selected ones."""
    rates = table["mfdr"].to_numpy()
    shown = np.argsort(rates, kind="stable")
    if number is None and cutoff is None:
        shown = shown[table["Estimate"].to_numpy()[shown] != 0]
    if cutoff is not None:
        shown = shown[rates[shown] <= check_number("cutoff", cutoff, 0, 1)]
    if number is not None and number != np.inf:
        shown = shown[: check_count("number", number, 0)]
    return table.iloc[shown if sort else np.sort(shown)]


def _as_text(table: pd.DataFrame) -> str:
    def probability(value: float) -> str:
        return f"< {_SMALLEST_SHOWN:.0e}" if value < _SMALLEST_SHOWN else f"{value:.4f}"

    return table.to_string(float_format="{:#.4g}".format, formatters={"mfdr": probability, "p.value": probability})
