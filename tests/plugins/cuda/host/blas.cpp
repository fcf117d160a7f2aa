// cuBLASLt, for column-major matrices of one real type, or of i8 with an i32 result.
#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "machine.hpp"
#include "reals.hpp"

using host_cuda::Machine;

struct cublasLtContext {
  CUcontext context;
};

namespace {

constexpr size_t kWorkspace = 1024;  // Asked for whenever it is allowed, and scribbled on.

struct Operation {
  cublasComputeType_t compute;
  int32_t transpose_a = CUBLAS_OP_N, transpose_b = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  cudaDataType type;
  int64_t rows, columns, ld;
  int32_t batch = 1;
  int64_t stride = 0;

  size_t bytes() const {
    return (((batch - 1) * stride) + ((columns - 1) * ld) + rows) * host_cuda::width_of(type);
  }
};

struct Preference {
  uint64_t workspace = 0;
  uint32_t reduction = CUBLASLT_REDUCTION_SCHEME_MASK;
  uint32_t alignment[4] = {256, 256, 256, 256};
};

/// An algorithm relies on all that its preference promised.
struct Algorithm {
  Preference preference;
  uintptr_t bias_alignment;
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

template <class T>
T& as(void* handle) {
  return *static_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t create(Handle* handle, const T& value) {
  *handle = static_cast<Handle>(static_cast<void*>(new T(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t set(T& field, const void* value, size_t bytes) {
  if (value == nullptr || bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

struct Product {
  Operation operation;
  Layout a, b, c, d;

  int64_t depth() const { return operation.transpose_a == CUBLAS_OP_T ? a.rows : a.columns; }
  bool is_integer() const { return operation.compute == CUBLAS_COMPUTE_32I; }
  bool has_bias() const { return (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }

  bool is_valid() const {
    const bool ta = operation.transpose_a == CUBLAS_OP_T;
    const bool tb = operation.transpose_b == CUBLAS_OP_T;
    for (const Layout& layout : {a, b, c, d}) {
      if (layout.batch != d.batch || layout.ld < layout.rows || layout.rows <= 0 ||
          layout.columns <= 0) {
        return false;
      }
    }
    if (a.type != b.type || c.type != d.type || a.type != (is_integer() ? CUDA_R_8I : d.type) ||
        is_integer() != (d.type == CUDA_R_32I)) {
      return false;
    }
    return (ta ? a.columns : a.rows) == d.rows && (tb ? b.rows : b.columns) == d.columns &&
           (tb ? b.columns : b.rows) == depth() && c.rows == d.rows && c.columns == d.columns &&
           (d.batch == 1 || d.stride >= d.ld * d.columns) &&
           (operation.compute != CUBLAS_COMPUTE_32F_FAST_TF32 || d.type == CUDA_R_32F);
  }

  /// What cublasLtMatmul's reference asks of i8 matrices in the regular order.
  bool suits_integer_kernels() const {
    return operation.transpose_a == CUBLAS_OP_T && operation.transpose_b == CUBLAS_OP_N &&
           (a.ld | b.ld | c.ld | d.ld | d.rows | depth() | a.stride | b.stride) % 4 == 0 &&
           operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT;
  }

  void compute_integers(const int8_t* pa, const int8_t* pb, int32_t* pd) const {
    for (int64_t batch = 0; batch < d.batch; ++batch) {
      for (int64_t i = 0; i < d.rows * d.columns; ++i) {
        const int8_t* left = pa + (batch * a.stride) + (i % d.rows * a.ld);
        const int8_t* right = pb + (batch * b.stride) + (i / d.rows * b.ld);
        pd[(batch * d.stride) + (i / d.rows * d.ld) + (i % d.rows)] =
            std::inner_product(left, left + depth(), right, 0);
      }
    }
  }

  /// One matrix of an operand as f32, with the axis of the sum last.
  std::vector<float> gather(const Layout& layout, const void* data, int64_t batch,
                            bool along_rows) const {
    std::vector<float> dense(layout.rows * layout.columns);
    for (int64_t column = 0; column < layout.columns; ++column) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        const float x = host_cuda::read(layout.type, data,
                                        (batch * layout.stride) + (column * layout.ld) + row);
        dense[along_rows ? (column * layout.rows) + row : (row * layout.columns) + column] =
            operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? host_cuda::to_tf32(x) : x;
      }
    }
    return dense;
  }

  float finish(float x, int64_t row) const {
    if (has_bias()) x += host_cuda::read(d.type, operation.bias, row);
    // Nothing promises that a NaN is kept.
    if ((operation.epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return x > 0 ? x : 0;
    if ((operation.epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
    return 0.5F * x * (1 + std::tanh(0.7978845608F * (x + (0.044715F * x * x * x))));
  }

  void compute(float alpha, const void* pa, const void* pb, float beta, const void* pc,
               void* pd) const {
    const int64_t k = depth();
    for (int64_t batch = 0; batch < d.batch; ++batch) {
      const std::vector<float> left = gather(a, pa, batch, operation.transpose_a == CUBLAS_OP_T);
      const std::vector<float> right = gather(b, pb, batch, operation.transpose_b != CUBLAS_OP_T);
      for (int64_t row = 0; row < d.rows; ++row) {
        for (int64_t column = 0; column < d.columns; ++column) {
          float x = alpha * host_cuda::dot(&left[row * k], &right[column * k], k);
          if (beta != 0) {
            x += beta * host_cuda::read(c.type, pc, (batch * c.stride) + (column * c.ld) + row);
          }
          host_cuda::write(d.type, pd, (batch * d.stride) + (column * d.ld) + row, finish(x, row));
        }
      }
    }
  }
};

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  const auto* x = static_cast<const char*>(a);
  const auto* y = static_cast<const char*>(b);
  return x < y + b_bytes && y < x + a_bytes;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  Machine machine;
  if (host_cuda::current_context() == nullptr) {
    host_cuda::violation("cublasLtCreate with no context would open device 0");
  }
  if (machine.spoils_capture()) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasLtContext{host_cuda::current_context()};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<cublasLtContext>(handle); }

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "refused by the host build";
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  const bool real = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (!(real && scale == CUDA_R_32F) && !(compute == CUBLAS_COMPUTE_32I && scale == CUDA_R_32I)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  return create(operation, Operation{compute});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t key, const void* value,
                                              size_t bytes) {
  auto& operation = as<Operation>(handle);
  switch (key) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set(operation.transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB: return set(operation.transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set(operation.epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return set(operation.bias, value, bytes);
    default: return CUBLAS_STATUS_INVALID_VALUE;
  }
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t ld) {
  return create(layout,
                Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t key,
                                                const void* value, size_t bytes) {
  auto& layout = as<Layout>(handle);
  if (key == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return set(layout.batch, value, bytes);
  if (key == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return set(layout.stride, value, bytes);
  return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t key,
                                                    const void* value, size_t bytes) {
  auto& preference = as<Preference>(handle);
  if (key == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return set(preference.workspace, value, bytes);
  if (key == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return set(preference.reduction, value, bytes);
  }
  const int operand = key - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  if (operand < 0 || operand >= 4) return CUBLAS_STATUS_INVALID_VALUE;
  return set(preference.alignment[operand], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* count) {
  const Product product{as<Operation>(operation), as<Layout>(a), as<Layout>(b), as<Layout>(c),
                        as<Layout>(d)};
  if (handle->context != host_cuda::current_context()) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (wanted <= 0 || !product.is_valid()) return CUBLAS_STATUS_INVALID_VALUE;
  *count = 0;
  if (product.is_integer() &&
      (!product.suits_integer_kernels() || host_cuda::setting("HOST_CUDA_DECLINES") == "int8")) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (product.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      host_cuda::setting("HOST_CUDA_DECLINES") == "fused") {
    return product.has_bias() ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
  }
  const uintptr_t bias = reinterpret_cast<uintptr_t>(product.operation.bias) | 256;
  const Algorithm algorithm{as<Preference>(preference), bias & -bias};
  results[0] = {};
  std::memcpy(&results[0].algo, &algorithm, sizeof algorithm);
  results[0].workspaceSize = std::min<size_t>(kWorkspace, algorithm.preference.workspace);
  results[0].state = CUBLAS_STATUS_SUCCESS;
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  Machine machine;
  const Product p{as<Operation>(operation), as<Layout>(a_layout), as<Layout>(b_layout),
                  as<Layout>(c_layout), as<Layout>(d_layout)};
  if (!machine.is_current(stream) || handle->context != stream->queue->context) {
    return CUBLAS_STATUS_EXECUTION_FAILED;
  }
  if (p.d.batch > 65535) return CUBLAS_STATUS_EXECUTION_FAILED;  // As its largest grids do.
  Algorithm algorithm{};
  std::memcpy(static_cast<void*>(&algorithm), chosen, sizeof algorithm);
  const size_t used = std::min<size_t>(kWorkspace, algorithm.preference.workspace);
  if (!p.is_valid() || workspace_bytes < used || !host_cuda::is_aligned(workspace, 256)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const auto require = [&](const void* data, size_t bytes, size_t alignment) {
    if (!machine.holds(handle->context, data, bytes) || !host_cuda::is_aligned(data, alignment)) {
      host_cuda::violation("cublasLtMatmul got memory that is not the device's, or is misaligned");
    }
    if (data != d && overlap(data, bytes, d, p.d.bytes())) {
      host_cuda::violation("an operand of cublasLtMatmul overlaps its result");
    }
  };
  const uint32_t* alignment = algorithm.preference.alignment;
  require(a, p.a.bytes(), alignment[0]);
  require(b, p.b.bytes(), alignment[1]);
  require(c, p.c.bytes(), alignment[2]);
  require(d, p.d.bytes(), alignment[3]);
  if (a == d || b == d) host_cuda::violation("cublasLtMatmul cannot overwrite A or B");
  if (used > 0) require(workspace, workspace_bytes, 256);
  if (p.has_bias()) {
    require(p.operation.bias, p.d.rows * host_cuda::width_of(p.d.type), algorithm.bias_alignment);
  }
  if (p.is_integer()) {
    if (*static_cast<const int32_t*>(alpha) != 1 || *static_cast<const int32_t*>(beta) != 0) {
      host_cuda::violation("only the plain integer product is served");
    }
    host_cuda::log("matmul int8");
    Machine::enqueue(*stream, [=] {
      if (used > 0) std::memset(workspace, 0xff, used);
      p.compute_integers(static_cast<const int8_t*>(a), static_cast<const int8_t*>(b),
                         static_cast<int32_t*>(d));
    });
    return CUBLAS_STATUS_SUCCESS;
  }
  host_cuda::log("matmul " + std::to_string(p.operation.epilogue));
  Machine::enqueue(*stream, [=, alpha = *static_cast<const float*>(alpha),
                             beta = *static_cast<const float*>(beta)] {
    if (used > 0) std::memset(workspace, 0xff, used);
    p.compute(alpha, a, b, beta, c, d);
  });
  return CUBLAS_STATUS_SUCCESS;
}
