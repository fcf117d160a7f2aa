#include "exec/multiply_adds.hpp"

#include <algorithm>
#include <map>
#include <span>
#include <string_view>

namespace bp {
namespace {

/// One node's operands. An absent one has no elements, and every extent of it is 0.
struct Operands {
  const bp_graph& graph;
  const bp_node& node;

  const bp_value* input(size_t i) const {
    return i < node.num_inputs && node.inputs[i] >= 0 ? graph.values[node.inputs[i]] : nullptr;
  }
  double size(size_t i) const { return input(i) == nullptr ? 0 : elements_of(*input(i)); }
  double dim(size_t i, int axis) const {
    const bp_value* value = input(i);
    if (value != nullptr && axis < 0) axis += value->rank;
    if (value == nullptr || axis < 0 || axis >= value->rank) return 0;
    return static_cast<double>(value->shape[axis]);
  }
  /// The elements for each index of the first axis.
  double row(size_t i) const { return size(i) / std::max(dim(i, 0), 1.0); }
  double results() const {
    return node.outputs[0] < 0 ? 0 : elements_of(*graph.values[node.outputs[0]]);
  }
  const bp_attribute* attribute(std::string_view name) const {
    const std::span all(node.attributes, node.num_attributes);
    const auto found = std::ranges::find(all, name, &bp_attribute::name);
    return found == all.end() ? nullptr : *found;
  }
};

double product(const Operands& in) { return in.results() * in.dim(0, -1); }

double gemm(const Operands& in) {
  const bp_attribute* transposed = in.attribute("transA");
  return in.results() * in.dim(0, transposed != nullptr && *transposed->ints != 0 ? 0 : -1);
}

double convolution(const Operands& in) { return in.results() * in.row(1); }

/// Every weight meets every step of every sequence.
double recurrent(const Operands& in) {
  return in.dim(0, 0) * in.dim(0, 1) * (in.size(1) + in.size(2));
}

double attention(const Operands& in) {
  return (in.size(0) + in.results()) * (in.dim(1, -2) + in.dim(4, 2));
}

double group_query_attention(const Operands& in) {
  const int32_t present = in.node.num_outputs > 1 ? in.node.outputs[1] : -1;
  const double keys = present < 0 ? std::max(in.dim(3, 2), in.dim(0, 1))
                                  : static_cast<double>(in.graph.values[present]->shape[2]);
  return 2 * in.results() * keys;
}

/// The extents of all the letters, and of what an ellipsis stands for.
double einsum(const Operands& in) {
  if (in.node.num_inputs < 2) return 0;
  std::string_view terms = *in.attribute("equation")->strings;
  terms = terms.substr(0, terms.find('-'));
  std::map<int, double> extents;
  for (size_t i = 0; i < in.node.num_inputs; ++i) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const auto is_letter = [](char c) { return c != '.' && c != ' '; };
    auto unnamed = in.input(i)->rank - static_cast<int>(std::ranges::count_if(term, is_letter));
    int axis = 0;
    const auto note = [&](int key) { extents[key] = std::max(extents[key], in.dim(i, axis++)); };
    for (const char c : term) {
      if (is_letter(c)) note(c);
      while (c == '.' && unnamed > 0) note(-(unnamed--));
    }
  }
  double count = 1;
  for (const auto& [key, extent] : extents) count *= extent;
  return count;
}

struct Rule {
  std::string_view op;
  double (*count)(const Operands&);
};

constexpr Rule kRules[] = {
    {"Attention", attention},
    {"CausalConvWithState", convolution},
    {"Conv", convolution},
    {"ConvInteger", convolution},
    {"ConvTranspose", [](const Operands& in) { return in.size(0) * in.row(1); }},
    {"DeformConv", convolution},
    {"Einsum", einsum},
    {"GRU", recurrent},
    {"Gemm", gemm},
    {"GroupQueryAttention", group_query_attention},
    {"GroupedMatMul", product},
    {"LSTM", recurrent},
    {"MatMul", product},
    {"MatMulInteger", product},
    {"MatMulNBits", product},
    {"QLinearConv", [](const Operands& in) { return in.results() * in.row(3); }},
    {"QLinearMatMul", product},
    {"RNN", recurrent},
};

}  // namespace

double elements_of(const bp_value& value) {
  double count = 1;
  for (int32_t axis = 0; axis < value.rank; ++axis)
    count *= static_cast<double>(std::max<int64_t>(value.shape[axis], 0));
  return count;
}

double multiply_adds(const bp_graph& graph, const bp_node& node) {
  const auto* rule = std::ranges::find(kRules, node.op, &Rule::op);
  return *node.domain != '\0' || rule == std::end(kRules) ? 0 : rule->count({graph, node});
}

}  // namespace bp
