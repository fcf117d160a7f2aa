#include "base/matcher.hpp"

#include <algorithm>
#include <bit>

namespace backplane::cpu {

bool is_view(bp::Node node) {
  const std::string_view op = node.op();
  return *node.raw().domain == '\0' && (op == "Reshape" || op == "Squeeze" || op == "Unsqueeze" ||
                                        op == "Flatten" || op == "Identity");
}

Matcher::Matcher(const bp::Call& call)
    : call_(call),
      producers_(call.num_values(), -1),
      readers_(call.num_values()),
      taken_(call.num_nodes()) {
  for (int32_t index = 0; index < num_nodes(); ++index) {
    const bp::Node current = node(index);
    for (size_t i = 0; i < current.num_outputs(); ++i) {
      if (current.output(i)) producers_[current.output(i).index()] = index;
    }
    for (size_t i = 0; i < current.num_inputs(); ++i) {
      if (!current.input(i)) continue;
      auto& list = readers_[current.input(i).index()];
      if (list.empty() || list.back() != index) list.push_back(index);
    }
  }
}

bool Matcher::is(int32_t index, std::string_view op) const {
  return index >= 0 && is_free(index) && node(index).op() == op &&
         *node(index).raw().domain == '\0';
}

int32_t Matcher::sole_reader(bp::Value value) const {
  if (!value || value.is_output() || readers(value).size() != 1) return -1;
  return is_free(readers(value)[0]) ? readers(value)[0] : -1;
}

std::optional<float> Matcher::scalar(bp::Value value) const {
  return value && value.dtype() == DType::f32 ? activation_scalar(value) : std::nullopt;
}

std::optional<float> Matcher::activation_scalar(bp::Value value) const {
  if (!value || value.rank() < 0) return std::nullopt;
  for (const int64_t extent : value.shape()) {
    if (extent != 1) return std::nullopt;
  }
  if (value.dtype() == DType::bf16) {
    const auto* upper_half = call_.constant<uint16_t>(value);
    if (upper_half == nullptr) return std::nullopt;
    return std::bit_cast<float>(uint32_t{*upper_half} << 16U);
  }
  const auto* element = value.dtype() == DType::f32 ? call_.constant<float>(value) : nullptr;
  return element == nullptr ? std::nullopt : std::optional(*element);
}

std::optional<Step> Matcher::step(const Chain& chain, std::string_view op) const {
  Chain longer = chain;
  for (int32_t index = sole_reader(longer.end); index >= 0; index = sole_reader(longer.end)) {
    const bp::Node reader = node(index);
    size_t slot = 0;
    while (reader.input(slot) != longer.end) ++slot;
    longer.nodes.push_back(index);
    longer.end = reader.output(0);
    if (is_view(reader) && slot == 0) continue;
    if (!is(index, op.empty() ? reader.op() : op)) break;
    return Step{std::move(longer), reader, slot};
  }
  return std::nullopt;
}

void Matcher::take(std::vector<int32_t>& nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  for (const int32_t index : nodes) taken_[index] = !node(index).foldable();
}

}  // namespace backplane::cpu
