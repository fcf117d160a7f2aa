// ONNX file -> Model. Every failure is an Error that names its cause.
#pragma once

#include <filesystem>

#include "base/options.hpp"
#include "graph/model.hpp"

namespace bp {

/// Large constants stay in their files until they are loaded. The model holds no descriptor.
Model read_model(const std::filesystem::path& path, const Options& options);
/// External data is looked for under `folder`; if that is empty, it is refused.
Model parse_model(Bytes bytes, const std::filesystem::path& folder, const Options& options);

/// A .npy file or a TensorProto, told apart by content.
ConstantPtr read_tensor_file(const std::filesystem::path& path);
/// A TensorProto if the path ends in ".pb", and otherwise .npy. A failure leaves the earlier file
/// whole.
void write_tensor_file(const std::filesystem::path& path, DType dtype,
                       std::span<const int64_t> shape, const void* bytes);

}  // namespace bp
