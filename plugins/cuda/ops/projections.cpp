#include "ops/projections.hpp"

#include <algorithm>

#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// One of the two patterns. `split` is -1 for the layers.
struct Pattern {
  std::vector<int32_t> nodes;
  int32_t split = -1;
  std::array<Linear, 3> layers;
  std::array<bp::Value, 3> results;  // Of the Split or the layers, before any view.
};

bool is_transposed(const bp::Node& layer) { return layer.get_int("transB") != 0; }
int64_t width_of_layer(const bp::Node& layer) {
  return layer.input(1).dim(is_transposed(layer) ? 0 : 1);
}

/// Whether it is constant, or will be once the core has folded its producer.
bool is_weight(const Matcher& matcher, bp::Value value) {
  const int32_t producer = matcher.producer(value);
  return value.is_constant() || (producer >= 0 && matcher.node(producer).foldable());
}

/// The layer with constant weights that ends in `result`; no nodes if there is none.
Linear layer_ending_in(const Matcher& matcher, bp::Value result) {
  std::vector<int32_t> heads{matcher.producer(result)};
  if (matcher.is(heads[0], "Add")) {
    std::vector<int32_t> views;
    const bp::Node add = matcher.node(heads[0]);
    heads = {matcher.producer(matcher.before_views(add.input(0), views)),
             matcher.producer(matcher.before_views(add.input(1), views))};
  }
  for (const int32_t head : heads) {
    Linear layer = match_linear(matcher, head);
    if (layer.fusion.result != result.index()) continue;
    const bp::Node node = matcher.node(head);
    const bp::Value bias = matcher.call().value(layer.fusion.bias);
    if (layer.addend < 0 && node.input(1).rank() == 2 && node.input(1).dim(0) > 0 &&
        node.input(1).dim(1) > 0 && is_weight(matcher, node.input(1)) &&
        (!bias || is_weight(matcher, bias)) && node.get_int("transA") == 0 &&
        node.get_float("alpha", 1) == 1 && width_of_layer(node) == result.dim(-1)) {
      return layer;
    }
  }
  return {};
}

bool splits_columns_in_three(const bp::Node& node) {
  const int64_t axis = node.get_int("axis");
  return node.num_outputs() == 3 && (axis == -1 || axis == node.input(0).rank() - 1);
}

Pattern find_pattern(const Matcher& matcher, int32_t attention) {
  Pattern pattern;
  std::array<int32_t, 3> makers{};
  for (size_t i = 0; i < 3; ++i) {
    const bp::Value input = matcher.node(attention).input(i);
    const bp::Value result = pattern.results[i] = matcher.before_views(input, pattern.nodes);
    makers[i] = matcher.producer(result);
    if (input.rank() != 3 || input.dim(-1) <= 0 || result.dim(-1) != input.dim(-1) ||
        makers[i] < 0 || matcher.sole_reader(result) < 0) {
      return {};
    }
  }
  if (makers[0] == makers[1] && makers[0] == makers[2]) {
    if (!matcher.is(makers[0], "Split") || !splits_columns_in_three(matcher.node(makers[0])))
      return {};
    pattern.split = makers[0];
    pattern.nodes.push_back(pattern.split);
    return pattern;
  }
  for (size_t i = 0; i < 3; ++i) {
    pattern.layers[i] = layer_ending_in(matcher, pattern.results[i]);
    const std::vector<int32_t>& nodes = pattern.layers[i].fusion.nodes;
    if (nodes.empty() || matcher.node(nodes[0]).input(0) !=
                             matcher.node(pattern.layers[0].fusion.nodes[0]).input(0)) {
      return {};
    }
    pattern.nodes.insert(pattern.nodes.end(), nodes.begin(), nodes.end());
  }
  return pattern;
}

const char* constant_bytes(const bp::Call& call, bp::Value value) {
  const char* bytes = call.constant<char>(value);
  if (bytes == nullptr) bp::refuse("a projection's weights are not constant");
  return bytes;
}

}  // namespace

std::vector<int32_t> Projections::match(const Matcher& matcher, int32_t attention) {
  return find_pattern(matcher, attention).nodes;
}

Projections::Projections(bp::Call& call, const Matcher& matcher, int32_t attention)
    : tf32_(allows_tf32(call)) {
  const Pattern pattern = find_pattern(matcher, attention);
  if (pattern.nodes.size() + 1 != call.num_nodes()) {
    bp::refuse("attention cannot take the nodes before it");
  }
  for (size_t i = 0; i < 3; ++i) {
    const bp::Value band =
        pattern.split < 0 ? pattern.results[i] : matcher.node(pattern.split).output(i);
    const auto* role = std::find(pattern.results.begin(), pattern.results.end(), band);
    first_column_[role - pattern.results.begin()] = columns_;
    columns_ += band.dim(-1);
  }
  const int32_t first = pattern.split < 0 ? pattern.layers[0].fusion.nodes[0] : pattern.split;
  input_ = matcher.node(first).input(0).index();
  if (pattern.split < 0) pack(call, matcher, pattern.layers);
}

void Projections::pack(bp::Call& call, const Matcher& matcher,
                       const std::array<Linear, 3>& layers) {
  gpu_of(call).blas();
  const bp::Node first = matcher.node(layers[0].fusion.nodes[0]);
  const int width = width_of(first.input(1));
  depth_ = first.input(1).dim(is_transposed(first) ? 1 : 0);
  std::vector<char> weights(static_cast<size_t>(depth_ * columns_ * width));
  std::vector<char> biases(static_cast<size_t>(columns_ * width));
  for (size_t i = 0; i < 3; ++i) {
    const bp::Node layer = matcher.node(layers[i].fusion.nodes[0]);
    const int64_t columns = width_of_layer(layer);
    const char* from = constant_bytes(call, layer.input(1));
    const bool transposed = is_transposed(layer);
    const int64_t run = transposed ? 1 : columns;  // Elements that are adjacent on both sides.
    for (int64_t row = 0; row < depth_; ++row) {
      for (int64_t column = 0; column < columns; column += run) {
        std::copy_n(from + ((transposed ? (column * depth_) + row : row * columns) * width),
                    run * width, &weights[((row * columns_) + first_column_[i] + column) * width]);
      }
    }
    matcher.packed(layer.input(1));
    if (const bp::Value bias = call.value(layers[i].fusion.bias)) {
      std::copy_n(constant_bytes(call, bias), columns * width, &biases[first_column_[i] * width]);
      matcher.packed(bias);
    }
  }
  weights_ = gpu_of(call).upload(weights.data(), weights.size());
  bias_ = gpu_of(call).upload(biases.data(), biases.size());
}

Projections::Plan Projections::specialize(bp::Call& call) const {
  Plan plan;
  if (!weights_) return plan;
  const bp::Value x = call.value(input_);
  ProductShape shape;
  shape.type = type_of(x);
  shape.m = static_cast<int64_t>(x.size()) / depth_;
  shape.n = columns_;
  shape.k = depth_;
  shape.tf32 = tf32_;
  shape.bias = true;
  plan.product.emplace(call, shape);
  plan.result = call.reserve_scratch(static_cast<size_t>(shape.m * shape.n * width_of(x)));
  return plan;
}

std::array<Band, 3> Projections::run(bp::Call& call, const Plan& plan) const {
  const bp::Value x = call.value(input_);
  void* matrix = x.data();
  if (plan.product) {
    matrix = call.scratch(plan.result);
    plan.product->run(call, {x.data(), weights_.get(), nullptr, bias_.get(), matrix});
  }
  std::array<Band, 3> bands{};
  for (size_t i = 0; i < 3; ++i)
    bands[i] = {advance(matrix, first_column_[i], width_of(x)), columns_};
  return bands;
}

}  // namespace bp_cuda
