"""The frameworks in which an author's function may be written. Each is imported when named."""

import sys


def loaded(*names: str) -> dict[str, str]:
    """The versions of those of these packages that the function's file has imported."""
    return {name: sys.modules[name].__version__ for name in names if name in sys.modules}
