#include "onnx/reader.hpp"

#include "base/error.hpp"
#include "io/foreign.hpp"
#include "io/npy.hpp"
#include "onnx/import/importer.hpp"
#include "output/write_file.hpp"

namespace bp {
namespace {

/// 0 if the options leave the opset to the file.
int64_t forced_opset(const Options& options) {
  int64_t opset = 0;
  for (const auto& [key, value] : options) {
    if (key != "opset") {
      fail(BP_INVALID, "unknown model option ", quote(key), "; the only one is 'opset'");
    }
    opset = static_cast<int64_t>(parse_count(value).value_or(0));
    if (opset < 1 || opset > BP_OPSET) {
      fail(BP_INVALID, "the option opset must be from 1 to ", BP_OPSET, ", not ", quote(value));
    }
  }
  return opset;
}

/// Blames the kind of file if that is recognised, and otherwise passes the cause on.
[[noreturn]] void refuse(std::string_view subject, std::string_view expected, std::string_view file,
                         const Error& cause) {
  const std::string_view kind = describe_foreign(file);
  if (!kind.empty()) fail(BP_INVALID, subject, " is not ", expected, ": it is ", kind);
  fail(cause.status(), "cannot load ", subject, ": ", cause.what());
}

Model load(const onnx::Source& source, std::string_view subject, int64_t opset) {
  try {
    return onnx::import_model(onnx::parse_model_proto(source), opset);
  } catch (const Error& error) {
    refuse(subject, "an ONNX model", source.text(), error);
  }
}

ConstantPtr parse_tensor_proto(const Bytes& bytes) {
  const auto source = onnx::Source::from_memory(bytes, "");
  const onnx::TensorProto tensor = onnx::parse_tensor(source.text(), source);
  if (!tensor.data) {
    fail(BP_UNSUPPORTED, onnx::foreign_type_name(tensor.type), " tensors are not supported");
  }
  return tensor.data;
}

}  // namespace

Model read_model(const std::filesystem::path& path, const Options& options) {
  const int64_t opset = forced_opset(options);
  return load(onnx::Source::from_file(path), quote_path(path.native()), opset);
}

Model parse_model(Bytes bytes, const std::filesystem::path& folder, const Options& options) {
  const int64_t opset = forced_opset(options);
  return load(onnx::Source::from_memory(std::move(bytes), folder), "the buffer", opset);
}

ConstantPtr read_tensor_file(const std::filesystem::path& path) {
  const Bytes bytes = File(path).read_all();
  const std::string subject = quote_path(path.native());
  const bool npy = is_npy(view(bytes));
  try {
    return npy ? parse_npy(bytes) : parse_tensor_proto(bytes);
  } catch (const Error& error) {
    if (npy || error.status() != BP_INVALID) {
      fail(error.status(), "cannot load ", subject, ": ", error.what());
    }
    refuse(subject, "a tensor", view(bytes),
           Error(BP_INVALID, concat("it is no .npy file, and as a TensorProto, ", error.what())));
  }
}

void write_tensor_file(const std::filesystem::path& path, DType dtype,
                       std::span<const int64_t> shape, const void* bytes) {
  const std::string_view elements(static_cast<const char*>(bytes), byte_count(dtype, shape));
  const auto header = path.native().ends_with(".pb") ? onnx::tensor_proto_header : npy_header;
  write_file(path, header(dtype, shape), elements);
}

}  // namespace bp
