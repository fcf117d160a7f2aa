// cuDNN's forward convolution, for packed channels-last tensors of two or three spatial axes.
#include <cudnn.h>

#include <algorithm>
#include <cstring>

#include "installation.hpp"
#include "machine.hpp"
#include "reals.hpp"

using host_cuda::Machine;

struct cudnnContext {
  CUcontext context;
  CUstream stream;
};

namespace {

/// A tensor or a filter. With two spatial axes, the first of the three has extent 1.
struct Array {
  cudaDataType type = CUDA_R_32F;
  int rank = 0;
  int64_t outer = 0, channels = 0;
  int64_t space[3] = {1, 1, 1};

  int64_t pixels() const { return space[0] * space[1] * space[2]; }
  int64_t count() const { return outer * pixels() * channels; }
  bool operator==(const Array&) const = default;
};

}  // namespace

struct cudnnTensorStruct {
  Array array;
};

struct cudnnFilterStruct {
  Array array;
};

struct cudnnConvolutionStruct {
  int axes = 0;
  int pad[3] = {}, stride[3] = {1, 1, 1}, dilation[3] = {1, 1, 1};
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct cudnnActivationStruct {
  cudnnActivationMode_t mode = CUDNN_ACTIVATION_SIGMOID;
  bool keeps_nan = false;
};

namespace {

constexpr size_t kWorkspace = 512;

template <class T>
cudnnStatus_t create(T** handle) {
  *handle = new T;
  return CUDNN_STATUS_SUCCESS;
}

template <class T>
cudnnStatus_t destroy(T* handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t describe(Array& array, cudnnDataType_t type, int rank, const int* dims) {
  if (std::any_of(dims, dims + rank, [](int dim) { return dim <= 0; })) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if ((rank != 4 && rank != 5) ||
      (type != CUDNN_DATA_FLOAT && type != CUDNN_DATA_HALF && type != CUDNN_DATA_BFLOAT16)) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  array.type = type == CUDNN_DATA_FLOAT  ? CUDA_R_32F
               : type == CUDNN_DATA_HALF ? CUDA_R_16F
                                         : CUDA_R_16BF;
  array.rank = rank;
  array.outer = dims[0];
  array.channels = dims[1];
  std::copy(dims + 2, dims + rank, array.space + 5 - rank);
  return array.count() > INT32_MAX ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

/// y = activation(alpha * convolution(x, w) + z_scale * z + bias)
struct Convolution {
  Array x, w, y;
  cudnnConvolutionStruct how;
  const void* x_data = nullptr;
  const void* w_data = nullptr;
  const void* z_data = nullptr;
  const void* bias = nullptr;
  void* y_data = nullptr;
  float alpha = 1, z_scale = 0;
  bool relu = false;

  bool is_valid() const {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t room =
          x.space[axis] + (2 * how.pad[axis]) - (((w.space[axis] - 1) * how.dilation[axis]) + 1);
      if (room < 0 || y.space[axis] != 1 + (room / how.stride[axis])) return false;
    }
    return x.rank == how.axes + 2 && w.rank == x.rank && y.rank == x.rank && x.type == w.type &&
           x.type == y.type && x.outer == y.outer && w.outer == y.channels &&
           w.channels * how.groups == x.channels && w.outer % how.groups == 0;
  }

  /// For f32, every math type but FMA allows TF32.
  float operand(const void* data, int64_t i) const {
    const float value = host_cuda::read(x.type, data, i);
    return x.type == CUDA_R_32F && how.math != CUDNN_FMA_MATH ? host_cuda::to_tf32(value) : value;
  }

  /// What one group's filters see for one output pixel, in the filters' order.
  void gather_patch(int64_t pixel, int64_t group, std::vector<float>& patch) const {
    for (int64_t tap = 0; tap < w.pixels(); ++tap) {
      int64_t source = 0;
      bool inside = true;
      for (int64_t axis = 2, out = pixel, in = tap, step = 1; axis >= 0; --axis) {
        const int64_t at = (out % y.space[axis] * how.stride[axis]) - how.pad[axis] +
                           (in % w.space[axis] * how.dilation[axis]);
        inside = inside && at >= 0 && at < x.space[axis];
        source += at * step;
        step *= x.space[axis];
        out /= y.space[axis];
        in /= w.space[axis];
      }
      source = ((source + (pixel / y.pixels() * x.pixels())) * x.channels) + (group * w.channels);
      for (int64_t c = 0; c < w.channels; ++c) {
        patch[(tap * w.channels) + c] = inside ? operand(x_data, source + c) : 0;
      }
    }
  }

  void compute() const {
    std::vector<float> filters(w.count());
    for (int64_t i = 0; i < w.count(); ++i) filters[i] = operand(w_data, i);
    const int64_t depth = w.pixels() * w.channels;
    const int64_t per_group = w.outer / how.groups;
    std::vector<float> patch(depth);
    for (int64_t i = 0; i < y.count(); ++i) {
      const int64_t filter = i % y.channels;
      if (filter % per_group == 0) gather_patch(i / y.channels, filter / per_group, patch);
      float value = alpha * host_cuda::dot(patch.data(), &filters[filter * depth], depth);
      if (z_scale != 0) value += z_scale * host_cuda::read(y.type, z_data, i);
      if (bias != nullptr) value += host_cuda::read(y.type, bias, filter);
      host_cuda::write(y.type, y_data, i, relu && value < 0 ? 0 : value);
    }
  }
};

cudnnStatus_t enqueue(cudnnHandle_t handle, const Convolution& c, void* workspace, size_t bytes) {
  Machine machine;
  if (!machine.is_current(handle->stream) || handle->context != host_cuda::current_context()) {
    return CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH;
  }
  if (host_cuda::nvrtc_lacks_builtins()) return CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED;
  if (!c.is_valid() || bytes < kWorkspace || c.x_data == c.y_data) return CUDNN_STATUS_BAD_PARAM;
  const auto require = [&](const void* data, size_t size) {
    if (!machine.holds(handle->context, data, size) || !host_cuda::is_aligned(data, 16)) {
      host_cuda::violation("cuDNN got memory that is not the device's, or is misaligned");
    }
  };
  const size_t width = host_cuda::width_of(c.x.type);
  require(c.x_data, c.x.count() * width);
  require(c.w_data, c.w.count() * width);
  require(c.z_data, c.y.count() * width);
  require(c.y_data, c.y.count() * width);
  require(workspace, bytes);
  if (c.bias != nullptr) require(c.bias, c.y.channels * width);
  host_cuda::log(c.bias == nullptr ? "convolution plain" : "convolution fused");
  Machine::enqueue(*handle->stream, [=] {
    std::memset(workspace, 0xff, kWorkspace);
    c.compute();
  });
  return CUDNN_STATUS_SUCCESS;
}

float scalar(const void* value) { return *static_cast<const float*>(value); }

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  Machine machine;
  if (host_cuda::current_context() == nullptr) {
    host_cuda::violation("cudnnCreate with no context would open device 0");
  }
  if (host_cuda::setting("HOST_CUDA_WITHOUT").starts_with("libcudnn")) {
    host_cuda::violation("cudnnCreate aborts when one of its libraries is missing");
  }
  if (host_cuda::cudnn_is_mixed()) return CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH;
  if (machine.spoils_capture()) return CUDNN_STATUS_NOT_INITIALIZED;
  *handle = new cudnnContext{host_cuda::current_context(), nullptr};
  return CUDNN_STATUS_SUCCESS;
}

size_t cudnnGetCudartVersion() { return CUDART_VERSION; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return destroy(handle); }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "refused by the host build"; }

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* d) { return create(d); }
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* d) { return create(d); }
cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* d) {
  return create(d);
}
cudnnStatus_t cudnnCreateActivationDescriptor(cudnnActivationDescriptor_t* d) { return create(d); }
cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t d) { return destroy(d); }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t d) { return destroy(d); }
cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t d) {
  return destroy(d);
}
cudnnStatus_t cudnnDestroyActivationDescriptor(cudnnActivationDescriptor_t d) { return destroy(d); }

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int dims[], const int strides[]) {
  int64_t step = dims[1];
  for (int axis = rank - 1; axis >= 2; step *= dims[axis--]) {
    if (strides[axis] != step) return CUDNN_STATUS_NOT_SUPPORTED;
  }
  if (strides[0] != step || strides[1] != 1) return CUDNN_STATUS_NOT_SUPPORTED;
  return describe(tensor->array, type, rank, dims);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int dims[]) {
  if (format != CUDNN_TENSOR_NHWC) return CUDNN_STATUS_NOT_SUPPORTED;
  return describe(filter->array, type, rank, dims);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int axes,
                                              const int pad[], const int stride[],
                                              const int dilation[], cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  if (axes < 2 || axes > 3 || mode != CUDNN_CROSS_CORRELATION || compute != CUDNN_DATA_FLOAT) {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  how->axes = axes;
  for (int i = 0; i < axes; ++i) {
    if (pad[i] < 0 || stride[i] <= 0 || dilation[i] <= 0) return CUDNN_STATUS_BAD_PARAM;
    how->pad[3 - axes + i] = pad[i];
    how->stride[3 - axes + i] = stride[i];
    how->dilation[3 - axes + i] = dilation[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t how, int groups) {
  how->groups = groups;
  return groups > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t how, cudnnMathType_t math) {
  how->math = math;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetActivationDescriptor(cudnnActivationDescriptor_t activation,
                                           cudnnActivationMode_t mode, cudnnNanPropagation_t nan,
                                           double /*coefficient*/) {
  activation->mode = mode;
  activation->keeps_nan = nan == CUDNN_PROPAGATE_NAN;
  return CUDNN_STATUS_SUCCESS;
}

// The first result cannot be used, the second must not be, and the third depends on the shape.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t how, cudnnTensorDescriptor_t y, int wanted, int* count,
    cudnnConvolutionFwdAlgoPerf_t* ranked) {
  if (handle->context != host_cuda::current_context() || wanted < 3 ||
      !Convolution{x->array, w->array, y->array, *how}.is_valid()) {
    host_cuda::violation("cuDNN's heuristics got descriptors that do not agree");
  }
  ranked[0] = ranked[1] = ranked[2] = {};
  ranked[0].algo = CUDNN_CONVOLUTION_FWD_ALGO_FFT;
  ranked[0].status = CUDNN_STATUS_NOT_SUPPORTED;
  ranked[1].algo = CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD;
  ranked[2].algo = w->array.outer % 2 == 0 ? CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
                                           : CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;
  ranked[2].mathType = CUDNN_TENSOR_OP_MATH;
  *count = host_cuda::setting("HOST_CUDA_DECLINES") == "conv" ? 2 : 3;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
    cudnnTensorDescriptor_t, cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  *bytes = kWorkspace;
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT ? CUDNN_STATUS_NOT_SUPPORTED
                                                     : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* x_data,
                                      cudnnFilterDescriptor_t w, const void* w_data,
                                      cudnnConvolutionDescriptor_t how,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t y, void* y_data) {
  if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_FFT) return CUDNN_STATUS_NOT_SUPPORTED;
  if (algorithm == CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD) {
    host_cuda::violation("Winograd's method would spread a NaN over its tile");
  }
  return enqueue(handle,
                 {x->array, w->array, y->array, *how, x_data, w_data, y_data, nullptr, y_data,
                  scalar(alpha), scalar(beta), false},
                 workspace, workspace_bytes);
}

cudnnStatus_t cudnnConvolutionBiasActivationForward(
    cudnnHandle_t handle, const void* alpha, cudnnTensorDescriptor_t x, const void* x_data,
    cudnnFilterDescriptor_t w, const void* w_data, cudnnConvolutionDescriptor_t how,
    cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t workspace_bytes,
    const void* z_scale, cudnnTensorDescriptor_t z, const void* z_data,
    cudnnTensorDescriptor_t bias, const void* bias_data, cudnnActivationDescriptor_t activation,
    cudnnTensorDescriptor_t y, void* y_data) {
  const bool relu = activation->mode == CUDNN_ACTIVATION_RELU;
  const bool identity = activation->mode == CUDNN_ACTIVATION_IDENTITY &&
                        algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  if (bias_data == nullptr || z->array != y->array || bias->array.channels != w->array.outer ||
      bias->array.count() != w->array.outer || bias->array.type != y->array.type) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  if (relu && !activation->keeps_nan) host_cuda::violation("this Relu would turn a NaN into 0");
  if (activation->keeps_nan && host_cuda::setting("HOST_CUDA_DECLINES") == "nan") {
    return CUDNN_STATUS_NOT_SUPPORTED;
  }
  if (!(relu || identity) || host_cuda::setting("HOST_CUDA_DECLINES") == "fused") {
    return CUDNN_STATUS_NOT_SUPPORTED_DATA_TYPE;
  }
  return enqueue(handle,
                 {x->array, w->array, y->array, *how, x_data, w_data, z_data, bias_data, y_data,
                  scalar(alpha), scalar(z_scale), relu},
                 workspace, workspace_bytes);
}
