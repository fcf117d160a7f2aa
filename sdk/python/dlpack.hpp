// DLPack's Python protocol, both ways.
#pragma once

#include "arguments.hpp"

namespace backplane::python {

/// A Tensor as it is, or any object with __dlpack__ without a copy. `runtime` may be null for host
/// memory. Work on the result follows the work that its producer has queued.
Tensor to_tensor(nb::handle value, const Name& name, const bp_runtime* runtime);
/// The same, but None gives no tensor.
Tensor to_input(nb::handle value, const Name& name, const bp_runtime* runtime);
/// The same for a tensor to fill, which must be used as it is and never through a copy.
Tensor to_output(nb::handle value, const Name& name, const bp_runtime* runtime);

/// Waits for queued work on the tensor, until Ctrl-C.
void wait_for(const Tensor& tensor);

/// Tensor.__dlpack_device__
std::pair<int32_t, int32_t> dlpack_device(const Tensor& tensor);
/// Tensor.__dlpack__
nb::object to_capsule(Tensor tensor, nb::handle stream, nb::handle max_version,
                      nb::handle dl_device, nb::handle copy);

}  // namespace backplane::python
