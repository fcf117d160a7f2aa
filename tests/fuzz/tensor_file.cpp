// Any bytes as a .npy file or a TensorProto. Only an Error may come of it.
#include "input.hpp"
#include "onnx/npy.hpp"
#include "onnx/tensor_proto.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace bp::onnx;
  try {
    const bp::Bytes file{data, size, nullptr};
    const bp::ConstantPtr tensor =
        is_npy(view(file)) ? parse_npy(file)
                           : parse_tensor(view(file), Source::from_memory(file, "")).data;
    if (tensor) touch(*tensor);
  } catch (const bp::Error&) {
    return 0;
  }
  return 0;
}
