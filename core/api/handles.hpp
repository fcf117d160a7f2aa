// The objects behind the C API's opaque types for runtimes and tensors.
#pragma once

#include "device/runtime.hpp"
#include "device/tensor.hpp"

namespace bp {
class EagerOps;
}  // namespace bp

struct bp_runtime {
  bp::RuntimePtr runtime;
  std::shared_ptr<bp::EagerOps> eager;
};

struct bp_tensor {
  bp::Tensor tensor;
};
