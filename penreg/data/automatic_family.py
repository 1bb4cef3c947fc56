"""The family that ``family="auto"`` gives a response."""

from __future__ import annotations

from penreg.data.frame import Response
from penreg.data.levels import check_not_numbers
from penreg.data.values import listing
from penreg.errors import DataError
from penreg.families import Family, as_family

#: With fewer rows than this for each class, the classes are more likely names of the rows.
MIN_ROWS_PER_CLASS = 2


def is_automatic(option: object) -> bool:
    """Tell whether an option was left at "auto"."""
    return isinstance(option, str) and option == "auto"


def automatic_family(response: Response | None) -> Family:
    """Return Gaussian for numbers and booleans, and otherwise the usual family for the kind of response."""
    if response is not None and response.kind == "surv":
        return as_family("cox")
    if response is None or response.kind != "factor" or all(isinstance(label, bool) for label in response.labels):
        return as_family("gaussian")
    # A response with one level is refused by the binomial family, which says why.
    if len(response.labels) <= 2:
        return as_family("binomial")
    if response.ordered:
        return as_family("ordinal")
    _check_classes(response)
    return as_family("multinomial")


def _check_classes(response: Response) -> None:
    """Refuse labels that are unlikely to be meant as classes, since nobody has said that they are."""
    way_out = 'if these are classes, pass family="multinomial".'
    check_not_numbers([label for label in response.labels if isinstance(label, str)], response.name, way_out)
    n_classes = len(response.labels)
    if len(response.values) < MIN_ROWS_PER_CLASS * n_classes:
        raise DataError(
            f"The response {response.name!r} has {n_classes:,} distinct values in {len(response.values):,} rows, like "
            f"an identifier or a measurement: {listing(response.labels)}. Make it numeric; or, {way_out}"
        )
