"""A fitted model as a JSON file, without code or training rows. docs/saved-format.md describes it."""

from __future__ import annotations

import dataclasses
import json
import os
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Ragged
from penreg.design import Terms
from penreg.errors import ArgumentError, FileFormatError, NoRowsError, check_number
from penreg.formula import Spec
from penreg.results import storage
from penreg.results.estimate import Estimate, Statistics, Status
from penreg.results.fit import Results
from penreg.results.predictor import Predictor
from penreg.results.selection import Selection
from penreg.results.storage import plain, read_numbers, read_positions
from penreg.results.survival import Baseline
from penreg.solvers.coefs import Coefs
from penreg.version import __version__

FORMAT = "penreg-model"
VERSION = 1
_HEAD_BYTES = 4096


class SavedEstimate(Estimate):
    """A model read from a file. It does all that `Results` does without the training rows."""

    def __init__(self, stored: Mapping[str, Any], functions: Mapping[str, Any] | None) -> None:
        spec = Spec.from_dict(stored["spec"], functions)
        family, labels, coefs = (storage.read_family(stored["family"]), tuple(stored["labels"]), stored["coefs"])
        columns = read_positions(coefs["columns"], len(spec.names))
        outputs = len(labels) if labels and (family.quadratic or family.symmetric) else 1
        slopes = read_numbers(coefs["slopes"], outputs, len(columns))
        intercepts = read_numbers(coefs["intercepts"], outputs)
        self.predictor = Predictor(spec, family, labels, Coefs(columns, slopes[None], intercepts[None]))
        self.spreads = read_numbers(coefs["spreads"], len(columns))
        self.lam, self.penalty = (check_number("lam", stored["lam"], 0), storage.read_penalty(stored["penalty"]))
        self.structure = spec.terms if stored["groups"] is None else _read_groups(stored["groups"], spec)
        self.effects = np.zeros(len(self.structure))
        terms = read_positions(stored["effects"]["terms"], len(self.structure))
        self.effects[terms] = read_numbers(stored["effects"]["values"], len(terms))
        self.status = storage.read_record(Status, stored["status"])
        self.statistics = storage.read_record(Statistics, stored["statistics"])
        self.selection = None if stored["selection"] is None else _read_selection(stored["selection"])
        self.baseline = None if family.has_intercept else _read_baseline(stored["baseline"], spec)

    def __getattr__(self, name: str) -> Any:
        if name in ("model", "course") or (hasattr(Results, name) and not hasattr(Estimate, name)):
            raise NoRowsError(
                f"{name} needs the training rows, which a saved model does not hold. "
                "Fit the model again, or pickle the results to keep their data."
            )
        return object.__getattribute__(self, name)


def save(estimate: Estimate, path: str | os.PathLike[str], allow_functions: bool = False) -> None:
    """Write a model to `path`, which holds either its old content or all of the new at every moment."""
    target = _as_path(path).resolve()
    text = json.dumps(_store(estimate, allow_functions), allow_nan=False) + "\n"
    draft = target.parent / f".penreg-{secrets.token_hex(8)}.tmp"
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # the draft's name would puzzle
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], functions: Mapping[str, Any] | None = None) -> Estimate:
    """Read a model that `Results.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path-like
    functions : mapping, optional
        Your functions that the formula calls, by name, if it was saved with ``allow_functions=True``.

    Returns
    -------
    Estimate
        It predicts, summarizes, plots and saves as the results did.
    """
    if not isinstance(functions, Mapping | None) or not all(map(callable, (functions or {}).values())):
        raise ArgumentError("functions must map names to functions, as in functions={'dose': dose}.")
    stored = _parse(_as_path(path))
    try:
        return SavedEstimate(stored, functions)
    except FileFormatError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, MemoryError) as error:
        raise FileFormatError(f"{path} is damaged ({type(error).__name__}: {error}). Save it again.") from error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"path must be the name of a file; got a {type(path).__name__}.")
    return Path(path).expanduser()


def _parse(path: Path) -> dict[str, Any]:
    foreign = FileFormatError(f"{path} is not a model that penreg saved. Write one with results.save(path).")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        # A large file of another kind is refused unread.
        if head and not head.lstrip().startswith(b"{"):
            raise foreign
        try:
            stored = json.loads(head + file.read())
        except (ValueError, RecursionError) as error:
            if FORMAT.encode() not in head and not json.dumps({"format": FORMAT}).encode().startswith(head):
                raise foreign from None
            raise FileFormatError(f"{path} is truncated or damaged ({error}). Copy or save it again.") from None
    version = stored.get("version")
    if stored.get("format") != FORMAT or not isinstance(version, int) or version < 1:
        raise foreign
    if version > VERSION:
        raise FileFormatError(
            f"{path} has format version {version}, from penreg {stored.get('penreg')}, and penreg "
            f"{__version__} reads up to version {VERSION}. Upgrade penreg."
        )
    return stored


def _store(fit: Estimate, allow_functions: bool) -> dict[str, Any]:
    spec, coefs, terms = fit.predictor.spec, fit.predictor.coefs, np.flatnonzero(fit.effects)
    numbers = {
        "lam": fit.lam,
        "labels": fit.predictor.labels,
        "coefs": {
            "columns": coefs.columns,
            "slopes": coefs.slopes[0],
            "intercepts": coefs.intercepts[0],
            "spreads": fit.spreads,
        },
        "effects": {"terms": terms, "values": fit.effects[terms]},
        "groups": None if fit.structure is spec.terms else _store_groups(fit.structure),
        "status": dataclasses.asdict(fit.status),
        "statistics": dataclasses.asdict(fit.statistics),
        "selection": None if fit.selection is None else _store_selection(fit.selection),
        "baseline": None if fit.baseline is None else fit.baseline._asdict(),
    }
    return {
        "format": FORMAT,
        "version": VERSION,
        "penreg": __version__,
        "family": storage.store_family(fit.family),
        "penalty": storage.store_penalty(fit.penalty),
        **plain(numbers),
        "spec": spec.to_dict(allow_functions=allow_functions),
    }


def _store_groups(terms: Terms) -> dict[str, Any]:
    return {"labels": list(terms.labels), "of_column": terms.of_column, "ancestors": terms.ancestors._asdict()}


def _read_groups(stored: Mapping[str, Any], spec: Spec) -> Terms:
    labels = [str(label) for label in stored["labels"]]
    of_column = read_positions(stored["of_column"], len(labels)).reshape(len(spec.names))
    elders = read_positions(stored["ancestors"]["values"], len(labels))
    starts = read_positions(stored["ancestors"]["starts"], len(elders) + 1).reshape(len(labels) + 1)
    return Terms(labels, of_column, Ragged(starts, elders))


def _store_selection(selection: Selection) -> dict[str, Any]:
    names = ("name", "description", "lam", "scores", "se", "chosen", "lam_min", "lam_1se")
    grid = None
    if selection.grid is not None:
        grid = {
            name: [value if isinstance(value, str | int | float) else str(value) for value in column.tolist()]
            for name, column in selection.grid.items()
        }
    return {name: getattr(selection, name) for name in names} | {"grid": grid}


def _read_selection(stored: Mapping[str, Any]) -> Selection:
    count = len(stored["lam"])
    return Selection(
        str(stored["name"]),
        str(stored["description"]),
        read_numbers(stored["lam"], count),
        read_numbers(stored["scores"], count),
        None if stored["se"] is None else read_numbers(stored["se"], count),
        float(stored["chosen"]),
        float(stored["lam_min"]),
        None if stored["lam_1se"] is None else float(stored["lam_1se"]),
        None if stored["grid"] is None else pd.DataFrame(stored["grid"]).astype({"score": float}),
    )


def _read_baseline(stored: Mapping[str, Any], spec: Spec) -> Baseline:
    strata = read_positions(stored["strata"], len(spec.strata_levels or [None]))
    return Baseline(strata, *(read_numbers(stored[name], len(strata)) for name in ("times", "log_jumps")))
