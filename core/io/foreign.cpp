#include "io/foreign.hpp"

#include <algorithm>
#include <array>

namespace bp {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;
};

constexpr std::string_view kPyTorch = "a PyTorch checkpoint; export it with torch.onnx.export";
constexpr std::array kSignatures{
    Signature{0, "PK\x03\x04", "a zip archive; unpack it first"},
    Signature{0, "\x80\x02\x8a\x0a\x6c\xfc", kPyTorch},
    Signature{0, "\x80\x02", "a Python pickle, such as an old PyTorch checkpoint"},
    Signature{0, "\x80\x03", "a Python pickle"},
    Signature{0, "\x80\x04", "a Python pickle"},
    Signature{0, "\x80\x05", "a Python pickle"},
    Signature{0, "\x1f\x8b", "a gzip archive; unpack it first"},
    Signature{257, "ustar", "a tar archive; unpack it first"},
    Signature{0, "\x93NUMPY", "a NumPy array"},
    Signature{0, "GGUF", "a GGUF file"},
    Signature{0, "\x89HDF", "an HDF5 file, such as a Keras model; convert it to ONNX"},
    Signature{4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
    Signature{4, "ORTM", "in ONNX Runtime's own .ort format; use the file that it was made from"},
    Signature{5, "\0\0\0{\""sv, "a safetensors file, which has weights but no graph"},
    Signature{0, "\x89PNG", "a PNG image"},
    Signature{0, "\xff\xd8\xff", "a JPEG image"},
};

bool starts_with_either_case(std::string_view text, std::string_view lower) {
  return std::ranges::equal(text.substr(0, lower.size()), lower,
                            [](char a, char b) { return a == b || a + ('a' - 'A') == b; });
}

}  // namespace

bool is_lfs_pointer(std::string_view file) { return file.starts_with("version https://git-lfs"); }

std::string_view describe_foreign(std::string_view file) {
  if (file.empty()) return "empty";
  if (is_lfs_pointer(file)) return "a Git LFS pointer; fetch the real file with 'git lfs pull'";
  const std::string_view head = file.substr(0, 1024);
  if (head.starts_with("PK") && head.find("data.pkl") != std::string_view::npos) return kPyTorch;
  for (const auto& [offset, magic, description] : kSignatures) {
    if (offset < head.size() && head.substr(offset).starts_with(magic)) return description;
  }
  const size_t start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const std::string_view text = head.substr(std::min(start, head.size()));
  if (starts_with_either_case(text, "<!doctype html") || starts_with_either_case(text, "<html")) {
    return "an HTML page; download the raw file instead";
  }
  if (text.starts_with("<?xml")) return "an XML document";
  if (text.starts_with('{')) return "JSON text";
  if (text.starts_with("ir_version") || text.starts_with('<')) return "text, not a binary file";
  return {};
}

}  // namespace bp
