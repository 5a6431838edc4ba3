"""`diffharness run --ops opinfo`: PyTorch's OpInfo as ops, with its samples as their cases."""
