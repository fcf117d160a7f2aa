#include <cstring>

#include "api/tensor.hpp"
#include "onnx/reader.hpp"

using bp::guard;
using bp::required;

bp_status bp_tensor_load(const char* path, bp_tensor** tensor) {
  return guard([&] {
    bp_tensor*& result = required(tensor, "tensor");
    const bp::ConstantPtr stored = bp::read_tensor_file(&required(path, "path"));
    const bp::Bytes bytes = stored->load();
    // A copy, because a tensor can be written to and outlives any change to the file.
    bp::Tensor loaded = bp::allocate_tensor(nullptr, stored->dtype, stored->shape);
    if (bytes.size > 0) std::memcpy(loaded.buffer->address().buffer, bytes.data, loaded.bytes());
    result = new bp_tensor{std::move(loaded)};
  });
}

bp_status bp_tensor_save(const bp_tensor* tensor, const char* path) {
  return guard([&] {
    const bp::Tensor host = bp::move_tensor(required(tensor, "tensor").tensor, nullptr);
    bp::write_tensor_file(&required(path, "path"), host.dtype, host.shape,
                          host.buffer->address().buffer);
  });
}
