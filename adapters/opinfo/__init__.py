"""`diffharness run --ops opinfo`: PyTorch's OpInfo as ops, with its samples as their cases."""

from . import entries
from .entry_op import EntryOp

globals().update({op.name: op for op in map(EntryOp, entries.load())})
