"""The matrix as tests. The `--diffharness-*` options select as those of `diffharness run` do."""

from diffharness.pytest_plugin.matrix import Matrix


def test_case(matrix: Matrix, matrix_backend: str, matrix_case: str) -> None:
    matrix.check(matrix_backend, matrix_case)


def test_known_divergences(matrix: Matrix) -> None:
    matrix.examine_known()
