"""Each entry is a variable of this module, where `--ops` looks for it."""

from . import entries
from .entry_op import EntryOp

globals().update({op.name: op for op in map(EntryOp, entries.load())})
