// cuBLAS's matrix products in float and double, for host code that runs. Its other calls are refused.
#pragma once

namespace diffharness {

template <class Real>
struct Matrix {
  Real* values;
  bool is_transposed;
  int64_t leading;

  Real& at(int64_t row, int64_t column) const {
    return values[is_transposed ? column + row * leading : row + column * leading];
  }

  void check(int rows, int columns, bool is_written) const {
    if (leading < max(1, is_transposed ? columns : rows)) diffharness_ask("invalid", uint64_t("a leading dimension in cuBLAS"));
    if (rows > 0 && columns > 0) {
      diffharness_ask("check_range", uint64_t(values), (&at(rows - 1, columns - 1) + 1 - values) * sizeof(Real), is_written);
    }
  }
};

template <class Real>
void multiply(int m, int n, int k, Real alpha, Matrix<const Real> a, Matrix<const Real> b, Real beta, Matrix<Real> c) {
  a.check(m, k, false);
  b.check(k, n, false);
  c.check(m, n, true);
  for (int column = 0; column < n; ++column) {
    for (int row = 0; row < m; ++row) {
      Real sum = 0;
      for (int each = 0; each < k; ++each) sum += a.at(row, each) * b.at(each, column);
      c.at(row, column) = beta == 0 ? alpha * sum : alpha * sum + beta * c.at(row, column);
    }
  }
}

}  // namespace diffharness

#define DIFFHARNESS_GEMM(name, Real)                                                                            \
  extern "C" inline cublasStatus_t name##StridedBatched(                                                        \
      cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k, const Real* alpha,   \
      const Real* a, int lda, long long step_a, const Real* b, int ldb, long long step_b, const Real* beta,     \
      Real* c, int ldc, long long step_c, int count) {                                                          \
    for (int each = 0; each < count; ++each, a += step_a, b += step_b, c += step_c) {                           \
      diffharness::multiply<Real>(m, n, k, *alpha, {a, op_a != CUBLAS_OP_N, lda}, {b, op_b != CUBLAS_OP_N, ldb}, \
                                  *beta, {c, false, ldc});                                                      \
    }                                                                                                           \
    return CUBLAS_STATUS_SUCCESS;                                                                               \
  }                                                                                                             \
  extern "C" inline cublasStatus_t name##_v2(                                                                   \
      cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k,               \
      const Real* alpha, const Real* a, int lda, const Real* b, int ldb, const Real* beta, Real* c, int ldc) {  \
    return name##StridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);  \
  }
DIFFHARNESS_GEMM(cublasSgemm, float)
DIFFHARNESS_GEMM(cublasDgemm, double)

extern "C" inline cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  *handle = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}
extern "C" inline cublasStatus_t cublasDestroy_v2(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
extern "C" inline cublasStatus_t cublasSetStream_v2(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
