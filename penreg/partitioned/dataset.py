"""A partitioned frame as a family reads it."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

from penreg.families import Family
from penreg.formula import is_dask
from penreg.partitioned.frame import PartitionedFrame, code_new
from penreg.partitioned.passes import join_found, unavailable
from penreg.partitioned.rows import Census, Chunk, Rows, scan
from penreg.partitioned.sample import PartitionedSample
from penreg.problem.dataset import Dataset, check_outcome, read_outcome


class PartitionedDataset(Dataset):
    """A `Dataset` that holds a census of its rows, and reaches them by passes."""

    design = outcome = whole = used = unavailable()

    def __init__(
        self, frame: PartitionedFrame, family: Family, labels: tuple[Any, ...] | None = None, frequency: bool = False
    ) -> None:
        self.frequency = frequency
        self.frame, self.family = frame, family  # type: ignore[assignment]
        self.labels = (labels or ()) if frame.example is None else read_outcome(frame.example, family).labels
        self.rows = Rows(
            partial(scan, frame, partial(read_outcome, family=family, labels=self.labels, frequency=frequency))
        )
        found: Any = self.rows.source(partial(_count, family), _join_counts) or (0, None)
        self._n_unweighted, self.census = found
        name = str(frame.spec.response_name)
        check_outcome(self.census and self.census.digest, family, name, training=labels is None)

    @cached_property
    def sample(self) -> PartitionedSample:
        return PartitionedSample(self.rows, self.census, self.frame.spec.intercept)

    @property
    def n_unweighted(self) -> int:
        return int(self._n_unweighted)

    def like(self, new: Any, endog: Any = None, offset: Any = None) -> Dataset:
        if not is_dask(new):
            return super().like(new, endog, offset)
        frame = code_new(self.frame.spec, new, response=True, offset=offset)
        return PartitionedDataset(frame, self.family, self.labels, self.frequency)


def _count(family: Family, chunk: Chunk) -> tuple[int, Census | None]:
    return chunk.n_unweighted, Census.of(family, chunk) if chunk.design.shape[0] else None


def _join_counts(first: tuple[int, Any], second: tuple[int, Any]) -> tuple[int, Census | None]:
    return first[0] + second[0], join_found(Census.join, first[1], second[1])
