// Any bytes as a .npy file or a TensorProto. Only an Error may come of it.
#include "input.hpp"
#include "io/npy.hpp"
#include "onnx/parse/tensor_proto.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace bp;
  using namespace bp::onnx;
  try {
    const Bytes file{data, size, nullptr};
    const ConstantPtr tensor = is_npy(view(file))
                                   ? parse_npy(file)
                                   : parse_tensor(view(file), Source::from_memory(file, "")).data;
    if (tensor) touch(*tensor);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
