// The faulty plugin's groups: an op between DequantizeLinear and QuantizeLinear, and Relu with Sub.
// Each node is right alone.
#include <algorithm>
#include <backplane/kit/window.hpp>
#include <cmath>
#include <map>
#include <utility>

#include "faulty.hpp"

namespace faulty {
namespace {

using Floats = std::vector<float>;

/// Calls `visit` with the elements of a tensor.
template <class Visit>
void with_elements(bp::Value value, const Visit& visit) {
  if (value.dtype() == bp::DType::f32) visit(value.data<float>());
  if (value.dtype() == bp::DType::u8) visit(value.data<uint8_t>());
  if (value.dtype() == bp::DType::i8) visit(value.data<int8_t>());
  if (value.dtype() == bp::DType::i32) visit(value.data<int32_t>());
}

/// The element of `operand` that broadcasts to element `index` of `result`.
size_t broadcast(bp::Value operand, bp::Value result, size_t index) {
  if (operand.size() == result.size()) return index;
  size_t at = 0;
  size_t stride = 1;
  for (int axis = -1; axis >= -operand.rank(); index /= result.dim(axis--)) {
    at += index % result.dim(axis) % operand.dim(axis) * stride;
    stride *= operand.dim(axis);
  }
  return at;
}

/// Runs a node or a group, with every value in floats.
class Evaluation {
 public:
  explicit Evaluation(bp::Call& call) : call_(call) {
    for (size_t n = 0; n < call.num_nodes(); ++n) {
      const bp::Node node = call.node(n);
      const bp::Value result = node.output(0);
      Floats& y = values_[result.index()] = Floats(result.size());
      compute(node, y);
      if (!result.is_output() || (errs("drops-shared-value") && n + 1 < call.num_nodes())) continue;
      with_elements(result, [&](auto* to) { std::copy(y.begin(), y.end(), to); });
    }
  }

 private:
  bool errs(const char* mistake) const { return call_.num_nodes() > 1 && makes(call_, mistake); }

  const Floats& read(bp::Value value) {
    const auto [entry, added] = values_.try_emplace(value.index());
    if (added && value) {
      with_elements(value,
                    [&](const auto* from) { entry->second.assign(from, from + value.size()); });
    }
    return entry->second;
  }

  void compute(bp::Node node, Floats& y) {
    const std::string_view op = node.op();
    const Floats& x = read(node.input(0));
    if (op == "Relu") {
      for (size_t i = 0; i < y.size(); ++i) y[i] = std::max(x[i], 0.0F);
    } else if (op == "Add" || op == "Sub") {
      combine(node, y);
    } else if (op == "QuantizeLinear" || op == "DequantizeLinear") {
      convert(node, y);
    } else {
      const Floats& bias = read(node.input(2));
      slide(node, errs("wrong-pool") && op == "AveragePool" ? "MaxPool" : op,
            !errs("fusion-ignores-dilations"), x.data(), read(node.input(1)).data(),
            bias.empty() ? nullptr : bias.data(), y.data());
    }
  }

  void combine(bp::Node node, Floats& y) {
    bp::Value a = node.input(0);
    bp::Value b = node.input(1);
    if (errs("fusion-swaps-operands") && b == call_.output(0)) std::swap(a, b);
    const Floats& left = read(a);
    const Floats& right = read(b);
    const float sign = node.op() == "Add" ? 1 : -1;
    for (size_t i = 0; i < y.size(); ++i) {
      y[i] =
          left[broadcast(a, node.output(0), i)] + (sign * right[broadcast(b, node.output(0), i)]);
    }
  }

  void convert(bp::Node node, Floats& y) {
    const bp::Value result = node.output(0);
    const Floats& x = read(node.input(0));
    const Floats& scales = read(node.input(1));
    const Floats& zeros = read(node.input(2));
    const size_t channels = errs("one-scale-for-all") ? 1 : scales.size();
    const size_t inner =
        channels == 1
            ? 1
            : bp::elements_in(result, bp::from_front(node.get_int("axis"), result.rank()) + 1,
                              result.rank());
    const bool quantizes = node.op() == "QuantizeLinear";
    const bool truncates = errs("truncates-codes");
    const float factor = quantizes && errs("wrong-scale") ? 1.05F : 1;
    const float lowest = result.dtype() == bp::DType::i8 ? -128 : 0;
    for (size_t i = 0; i < y.size(); ++i) {
      const float scale = factor * scales[i / inner % channels];
      const float zero = zeros.empty() ? 0 : zeros[i / inner % channels];
      if (quantizes) {
        const float steps = truncates ? std::trunc(x[i] / scale) : std::nearbyint(x[i] / scale);
        y[i] = std::clamp(steps + zero, lowest, lowest + 255);
      } else {
        y[i] = (x[i] - zero) * scale;
      }
    }
  }

  bp::Call& call_;
  std::map<int32_t, Floats> values_;
};

struct Evaluated {
  static void check(bp::Call& call) {
    for (size_t n = 0; n < call.num_nodes(); ++n) {
      const bp::Node node = call.node(n);
      if (node.get_int("block_size") != 0 || node.get_int("count_include_pad") != 0 ||
          node.output(1)) {
        bp::refuse("no blocks, counted pads or indices");
      }
    }
  }
  void run(bp::Call& call) const { const Evaluation evaluation(call); }
};

}  // namespace

void fuse(bp::Call& call) {
  const auto count = static_cast<int32_t>(call.num_nodes());
  for (int32_t n = 0; n + 1 < count; ++n) {
    const bp::Node node = call.node(n);
    const bp::Node next = call.node(n + 1);
    if (next.input(0) != node.output(0) && next.input(1) != node.output(0)) continue;
    if (node.op() == "Relu" && next.op() == "Sub") call.propose<Evaluated>({n, n + 1});
    const bool known = node.op() == "Conv" || node.op() == "Add" || node.op() == "MaxPool" ||
                       node.op() == "AveragePool";
    if (!known || next.op() != "QuantizeLinear") continue;
    std::vector<int32_t> nodes = {n, n + 1};
    for (int32_t m = 0; m < n; ++m) {
      for (size_t i = 0; i < node.num_inputs(); ++i) {
        if (call.node(m).op() == "DequantizeLinear" && call.node(m).output(0) == node.input(i)) {
          nodes.push_back(m);
        }
      }
    }
    call.propose<Evaluated>(nodes);
  }
}

void slide(bp::Node node, std::string_view op, bool dilates, const float* x, const float* weights,
           const float* bias, float* y) {
  bp::Window window(node);
  for (bp::WindowAxis& axis : window.axes) axis.dilation = dilates ? axis.dilation : 1;
  const size_t maps = node.output(0).dim(1);
  const size_t depth = op == "Conv" ? window.channels : 1;
  const size_t batch = std::exchange(window.batch, 1);
  const size_t places = window.places();
  const bool maximum = op == "MaxPool";
  const bool averages = op == "AveragePool";
  for (size_t plane = 0; plane < batch * maps; ++plane) {
    const size_t first = op == "Conv" ? plane / maps * depth : plane;
    for (size_t place = 0; place < places; ++place) {
      float result = maximum ? -INFINITY : bias == nullptr ? 0 : bias[plane % maps];
      float taps = 0;
      window.for_each_tap(place, [&](int64_t tap, int64_t pixel) {
        ++taps;
        for (size_t c = 0; c < depth; ++c) {
          float term = x[((first + c) * window.pixels()) + pixel];
          if (weights != nullptr)
            term *= weights[(((plane % maps * depth) + c) * window.taps()) + tap];
          result = maximum ? std::max(result, term) : result + term;
        }
      });
      y[(plane * places) + place] = averages ? result / taps : result;
    }
  }
}

void declare_fusions(bp::Plugin& plugin) {
  const bp::DTypes f32 = {bp::DType::f32};
  const bp::DTypes bytes = {bp::DType::u8, bp::DType::i8};
  for (const char* op : {"Add", "Sub", "MaxPool", "AveragePool"}) plugin.op<Evaluated>(op, f32);
  plugin.op<Evaluated>("QuantizeLinear", f32).types(f32).types(bytes);
  plugin.op<Evaluated>("DequantizeLinear", bytes).types(f32).types(f32);
  plugin.group(fuse);
}

}  // namespace faulty
