"""Models of a Dask DataFrame, fitted by passes that each add up a small result from every partition.

Dask itself is imported only once such a frame is given.
"""

from penreg.partitioned import holdout, loss  # noqa: F401 (these register themselves)
from penreg.partitioned.dataset import PartitionedDataset
from penreg.partitioned.frame import PartitionedFrame, code_new
from penreg.partitioned.training import build_partitioned

__all__ = ["PartitionedDataset", "PartitionedFrame", "build_partitioned", "code_new"]
