#include "ml/base/attributes.hpp"

namespace ml {
namespace {

size_t size_of(const bp_value& value) {
  return bp::product(bp::Shape(value.shape, value.shape + value.rank));
}

template <class To, class From>
std::vector<To> converted(const bp_value& value) {
  const auto* first = static_cast<const From*>(value.buffer);
  return std::vector<To>(first, first + size_of(value));
}

}  // namespace

const bp_value* tensor(const bp::Node& node, const char* name) {
  const bp_attribute* found = node.attribute(name);
  return found != nullptr && found->kind == BP_ATTR_TENSOR ? found->tensor : nullptr;
}

std::vector<double> reals(const bp::Node& node, const std::string& name) {
  const bp_value* value = tensor(node, name.c_str());
  if (value == nullptr) value = tensor(node, (name + "_as_tensor").c_str());
  if (value == nullptr) {
    const auto floats = node.get_floats(name.c_str());
    return {floats.begin(), floats.end()};
  }
  if (value->dtype == BP_F32) return converted<double, float>(*value);
  if (value->dtype == BP_F64) return converted<double, double>(*value);
  if (value->dtype != BP_F16) bp::invalid(name + " must hold f16, f32 or f64");
  std::vector<double> result(size_of(*value));
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = bp::to_float(DType::f16, static_cast<const uint16_t*>(value->buffer) + i);
  }
  return result;
}

std::vector<int64_t> tensor_ints(const bp::Node& node, const char* name) {
  const bp_value* value = tensor(node, name);
  if (value == nullptr) return {};
  switch (value->dtype) {
    case BP_U8: return converted<int64_t, uint8_t>(*value);
    case BP_I16: return converted<int64_t, int16_t>(*value);
    case BP_I32: return converted<int64_t, int32_t>(*value);
    case BP_I64: return converted<int64_t, int64_t>(*value);
    default: bp::invalid(std::string(name) + " must hold u8, i16, i32 or i64");
  }
}

size_t position(std::string_view word, Words words, const char* name) {
  const auto* found = std::find(words.begin(), words.end(), word);
  if (found != words.end()) return found - words.begin();
  constexpr size_t kShown = 40;
  std::string known;
  for (const std::string_view each : words) known.append(known.empty() ? "" : ", ").append(each);
  bp::invalid(std::string(name) + " has '" + std::string(word.substr(0, kShown)) +
              "', which is not one of " + known);
}

size_t choice(const bp::Node& node, const char* name, Words words) {
  return node.attribute(name) == nullptr ? 0 : position(node.get_string(name), words, name);
}

size_t positive(const bp::Node& node, const char* name, int64_t absent) {
  const int64_t value = node.get_int(name, absent);
  if (value < 1 || value > INT32_MAX) {
    bp::invalid(std::string(name) + " must be from 1 to 2^31 - 1, not " + std::to_string(value));
  }
  return value;
}

void require_size(const std::string& name, size_t size, size_t expected) {
  if (size == expected) return;
  bp::invalid("the length of " + name + " is " + std::to_string(size) + ", and must be " +
              std::to_string(expected));
}

}  // namespace ml
