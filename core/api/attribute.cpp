#include "api/attribute.hpp"

#include "api/boundary.hpp"
#include "api/handles.hpp"

namespace bp {

Attribute to_attribute(const bp_op_attribute& given) {
  if (given.tensor != nullptr) {
    const Tensor host = move_tensor(given.tensor->tensor, nullptr);
    return constant_from_bytes(host.dtype, host.shape, host.buffer->address().buffer);
  }
  if (given.floats != nullptr) return std::vector(given.floats, given.floats + given.count);
  if (given.strings != nullptr) {
    std::vector<std::string> strings;
    for (const char* text : std::span(given.strings, given.count))
      strings.emplace_back(&required(text, "strings[i]"));
    return strings;
  }
  const auto ints = required(given.ints, given.count, "ints");
  return std::vector(ints.begin(), ints.end());
}

}  // namespace bp
