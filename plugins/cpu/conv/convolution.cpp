// The kernels for convolutions, and the pass that finds each one's group.
#include "conv/depthwise_separable.hpp"
#include "families.hpp"

namespace backplane::cpu {
namespace {

/// The quickest method for a layer that is not depthwise.
std::unique_ptr<Method> make_method(const Machine& machine, const Filter& filter,
                                    const Window& window) {
  std::unique_ptr<Method> method = make_narrow_groups(machine, filter);
  // These two take longer to pack than they save in one run.
  if (!method && !filter.key.empty()) {
    method = (filter.transposed ? make_subpixel : make_winograd)(machine, filter, window);
  }
  if (method) return method;
  if (filter.transposed) return make_col2im(machine, filter);
  return std::make_unique<Im2col>(machine, filter);
}

/// Depthwise leaves padding out, but its zeros count where they meet an infinite weight.
bool can_skip_padding(const Machine& machine, const Filter& filter) {
  return !filter.scales.empty() || filter.is_finite(machine);
}

void require_equal_sizes(bp::Value convolved, bp::Value residual, bp::Value y) {
  if (y.size() != convolved.size() || (residual && residual.size() != y.size())) {
    bp::refuse("the sum after the convolution broadcasts");
  }
}

/// One layer of floats whose weights or bias may change, so that every run packs them.
class VaryingConvolution {
 public:
  static void check(bp::Call& call) {
    if (call.num_nodes() == 1) check_window(call);
  }

  explicit VaryingConvolution(bp::Call& call) {
    const Convolution layer = match_convolution(Matcher(call), 0).value();
    const bp::Value residual = layer.residual.value;
    residual_ = residual.index();
    y_ = layer.y.value.index();
    activation_ = layer.activation;
    if (residual && residual != call.input(0) && residual != call.input(1)) {
      call.reuse(layer.y.value, residual);
    }
  }

  Window specialize(bp::Call& call) const {
    require_equal_sizes(call.output(0), call.value(residual_), call.value(y_));
    if (call.input(0).size() == 0 || call.input(1).size() == 0) bp::refuse("an input is empty");
    return window_of(call);
  }

  void run(bp::Call& call, const Window& window) const {
    const Machine& machine = machine_of(call);
    const Filter filter(call, layer_of(call));
    const bool depthwise =
        residual_ < 0 && is_depthwise(call, call.input(1)) && can_skip_padding(machine, filter);
    const std::unique_ptr<Method> method = depthwise ? std::make_unique<Depthwise>(machine, filter)
                                                     : make_method(machine, filter, window);
    // The method, and so its scratch memory, depends on the weights' values.
    const WeightBuffer scratch =
        machine.weights().share({}, method->scratch_bytes(window), [](std::byte*) {});
    method->run(window, {call.input(0).data(), 0, call.value(residual_).data(),
                         call.value(y_).data(), scratch.get()});
  }

 private:
  Convolution layer_of(const bp::Call& call) const {
    Convolution layer;
    layer.node = 0;
    layer.transposed = call.op() == "ConvTranspose";
    layer.x.value = call.input(0);
    layer.weights.value = call.input(1);
    layer.bias = call.input(2);
    layer.residual.value = call.value(residual_);
    layer.activation = activation_;
    layer.y.value = call.value(y_);
    return layer;
  }

  int32_t residual_ = -1;
  int32_t y_ = -1;
  Activation activation_;
};

/// One layer, or a depthwise one with a 1 by 1 layer on either side or both.
class PackedConvolution {
 public:
  struct Plan {
    std::vector<Window> windows;
    std::optional<Separable> separable;
    std::vector<size_t> results;  ///< Where all the layers but the last write, if run in turn.
    size_t scratch = 0;
  };

  /// For the integer ops, which have no other kernel here.
  static void check(bp::Call& call) {
    if (call.num_nodes() > 1) return;
    check_window(call);
    if (!match_convolution(Matcher(call), 0)->packs) bp::refuse("the weights are not constant");
  }

  explicit PackedConvolution(bp::Call& call) {
    const Matcher matcher(call);
    std::vector<Convolution> layers;
    for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
      if (auto layer = match_convolution(matcher, node)) layers.push_back(std::move(*layer));
    }
    for (size_t i = 0; i < layers.size(); ++i) add_stage(call, layers, i);
    x_ = layers[0].x.value.index();
    zero_point_ = layers[0].x.zero_point.index();
    residual_ = layers.back().residual.value.index();
    y_ = layers.back().y.value.index();
    if (residual_ >= 0 && residual_ != x_) call.reuse(call.value(y_), call.value(residual_));
  }

  Plan specialize(bp::Call& call) const {
    require_equal_sizes(call.node(stages_.back().node).output(0), call.value(residual_),
                        call.value(y_));
    Plan plan;
    size_t scratch = 0;
    for (const Stage& stage : stages_) {
      const Window window = window_of(call.node(stage.node));
      if (window.pixels() == 0 || window.places() == 0) bp::refuse("the image is empty");
      plan.windows.push_back(window);
      scratch = std::max(scratch, stage.method->scratch_bytes(window));
    }
    if (stages_.size() > 1) plan.separable.emplace(separable(call, plan.windows[middle_]));
    if (plan.separable && !plan.separable->pays()) plan.separable.reset();
    plan.scratch = call.reserve_scratch(plan.separable ? plan.separable->scratch_bytes() : scratch);
    for (size_t i = 0; !plan.separable && i + 1 < stages_.size(); ++i) {
      const size_t count = call.node(stages_[i].node).output(0).size();
      plan.results.push_back(call.reserve_scratch(count * stages_[i].width));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    Operands all{call.value(x_).data(), 0, call.value(residual_).data(), call.value(y_).data(),
                 call.scratch<std::byte>(plan.scratch)};
    if (const bp::Value zero = call.value(zero_point_)) {
      all.zero_point = zero.dtype() == DType::i8 ? *zero.data<int8_t>() : *zero.data<uint8_t>();
    }
    if (plan.separable) return plan.separable->run(all);
    for (size_t i = 0; i < plan.results.size(); ++i) {
      void* result = call.scratch(plan.results[i]);
      stages_[i].method->run(plan.windows[i], {all.x, 0, nullptr, result, all.scratch});
      all.x = result;
    }
    stages_.back().method->run(plan.windows.back(), all);
  }

 private:
  struct Stage {
    int32_t node;
    int32_t weights;
    size_t width;  ///< Of an element of its result.
    std::unique_ptr<Method> method;
  };

  void add_stage(const bp::Call& call, const std::vector<Convolution>& layers, size_t i) {
    const Machine& machine = machine_of(call);
    const Convolution& layer = layers[i];
    if (!layer.packs) bp::refuse("the weights cannot be packed");
    const bp::Value weights = layer.weights.value;
    Filter filter(call, layer);
    // A depthwise layer computes in f32, so nothing is gained by rounding its input.
    if (layer.depthwise && i > 0) filter.x_dtype = DType::f32;
    if (i + 1 < layers.size() && layers[i + 1].depthwise) filter.y_dtype = DType::f32;
    std::unique_ptr<Method> method;
    if (layer.depthwise) {
      if (!can_skip_padding(machine, filter)) bp::refuse("a weight is not finite");
      middle_ = i;
      method = std::make_unique<Depthwise>(machine, filter);
    } else {
      method = make_method(machine, filter, window_of(call.node(layer.node)));
    }
    stages_.push_back({layer.node, weights.index(), width_of(filter.y_dtype), std::move(method)});
    if (weights != layers[0].x.value && weights != layers.back().residual.value &&
        weights != layers[0].x.zero_point) {
      call.packed(weights);
    }
  }

  Separable separable(const bp::Call& call, const Window& window) const {
    const auto direct = [&](const Stage& s) { return static_cast<const Im2col*>(s.method.get()); };
    Separable::Side expand;
    Separable::Side project;
    if (middle_ > 0) {
      const bp::Value x = call.value(x_);
      expand = {direct(stages_[0]), x.dim(-1) * width_of(x.dtype())};
    }
    if (middle_ + 1 < stages_.size()) {
      const size_t channels = call.value(stages_.back().weights).dim(0);
      project = {direct(stages_.back()), channels * stages_.back().width,
                 residual_ < 0 ? 0 : channels * width_of(call.value(residual_).dtype())};
    }
    const Stage& middle = stages_[middle_];
    const auto& depthwise = static_cast<const Depthwise&>(*middle.method);
    return {machine_of(call), window, expand, depthwise, middle.width, project};
  }

  std::vector<Stage> stages_;
  size_t middle_ = 0;  ///< The depthwise stage.
  int32_t x_ = -1;
  int32_t zero_point_ = -1;
  int32_t residual_ = -1;
  int32_t y_ = -1;
};

/// Whether the layer is of floats, and its input is a matrix that it can multiply where it lies.
bool is_pointwise(const Matcher& matcher, const Convolution& layer) {
  const bp::Node node = matcher.node(layer.node);
  const bp::Value weights = layer.weights.value;
  const auto all = [&](const char* name, int64_t value) {
    return std::ranges::all_of(node.get_ints(name), [=](int64_t x) { return x == value; });
  };
  return layer.packs && !layer.integer() && !layer.depthwise && !layer.transposed &&
         node.get_int("group") == 1 && all("strides", 1) && all("pads", 0) &&
         elements_in(weights, 2) == 1 &&
         weights.dim(1) * width_of(layer.x.value.dtype()) % kStepBytes == 0;
}

/// The packed layer of floats that alone reads this one's result.
std::optional<Convolution> next_layer(const Matcher& matcher, const Convolution& layer) {
  const int32_t reader = matcher.sole_reader(layer.y.value);
  if (reader < 0 || layer.residual.value || layer.integer()) return {};
  auto next = match_convolution(matcher, reader);
  if (!next || !next->packs || next->integer() || next->x.value != layer.y.value) return {};
  return next;
}

/// The layer's nodes, and those of the later layers that run with it.
std::vector<int32_t> nodes_with(const Matcher& matcher, Convolution layer) {
  std::vector<int32_t> nodes = layer.chain.nodes;
  const auto extend = [&](const auto& fits) {
    const auto next = next_layer(matcher, layer);
    if (!next || !fits(*next)) return false;
    nodes.insert(nodes.end(), next->chain.nodes.begin(), next->chain.nodes.end());
    layer = *next;
    return true;
  };
  if (is_pointwise(matcher, layer) ? extend([](const Convolution& next) { return next.depthwise; })
                                   : layer.depthwise && layer.x.value.dtype() == DType::f32) {
    extend([&](const Convolution& next) { return is_pointwise(matcher, next); });
  }
  return nodes;
}

}  // namespace

void declare_convolutions(bp::Plugin& plugin, const Machine& machine) {
  const bp::DTypes bytes = bp::kByteDTypes;
  plugin.op<VaryingConvolution>("Conv", machine.product_dtypes()).channels_last();
  plugin.op<VaryingConvolution>("ConvTranspose", {DType::f32}).channels_last();
  plugin.op<PackedConvolution>("ConvInteger", bytes).types(bytes).channels_last();
  plugin.op<PackedConvolution>("QLinearConv", bytes).types(bytes).types(bytes).channels_last();
}

void group_convolutions(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    if (!matcher.node(node).channels_last()) continue;
    const auto layer = match_convolution(matcher, node);
    if (layer && layer->packs) {
      matcher.propose<PackedConvolution>(nodes_with(matcher, *layer));
    } else if (layer && layer->chain.nodes.size() > 1) {
      matcher.propose<VaryingConvolution>(layer->chain.nodes);
    }
  }
}

}  // namespace backplane::cpu
