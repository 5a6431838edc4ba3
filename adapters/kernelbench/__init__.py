"""`diffharness kernelbench`: a KernelBench solution, checked against its problem."""
