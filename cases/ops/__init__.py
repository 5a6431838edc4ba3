"""The catalogue: standard ops under torch's names, each declared once. A module is a category.

A reference is the op's definition in a few primitives, or NumPy's or SciPy's function. It computes
in the dtype under test, but for its sums and coordinates, which must be kept in float32.
"""

from diffharness.spec.declaration import Declaration

from . import activations, arrays, detection, elementwise, layers, losses, norms, resampling


def _declared() -> list[Declaration]:
    found = []
    modules = detection, resampling, layers, norms, activations, losses, arrays, elementwise
    for module in modules:
        for each in vars(module).values():
            if isinstance(each, Declaration) and not each.category:
                each.category = module.__name__.rpartition(".")[2]
                each.needs = ("torch", "scipy")
                found.append(each)
    return found


OPS = _declared()
