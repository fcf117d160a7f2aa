// ConvTranspose and Col2Im, whose taps overlap on the output. Each pixel gathers its own, so no two
// threads add to one element.
#include "ops/families.hpp"
#include "ops/product.hpp"
#include "ops/window.hpp"

namespace bp_cuda {
namespace {

/// With one group, a matrix product gives every tap of every place. With more, which mostly means
/// depthwise, the kernel multiplies too.
class ConvTranspose {
 public:
  struct Plan {
    FoldParams fold;
    std::optional<Product> product;
    size_t columns = 0;
  };

  static void check(bp::Call& call) { bp::Window::check(call); }

  explicit ConvTranspose(bp::Call& call) : groups_(call.get_int("group", 1)) {
    if (!call.channels_last()) bp::refuse("cuda convolves only tensors whose rank is known");
    if (groups_ > 1) return;
    gpu_of(call).blas();
    weights_ = upload_taps_first(call, call.input(1));
  }

  Plan specialize(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const bp::Value y = call.output(0);
    Plan plan{};
    FoldParams& fold = plan.fold;
    fold.window = window_of(call);
    fold.count = count_of(y);
    fold.channels = y.dim(-1);
    const int64_t places = volume(fold.window.out);
    if (groups_ > 1) {
      fold.depth = x.dim(-1) / groups_;
      fold.per_group = fold.channels / groups_;
      fold.stride = {places * x.dim(-1), x.dim(-1), 0, fold.depth};
      return plan;
    }
    const int64_t taps = volume(fold.window.kernel);
    ProductShape shape;
    shape.type = type_of(x);
    shape.m = x.dim(0) * places;
    shape.n = taps * fold.channels;
    shape.k = x.dim(-1);
    shape.tf32 = allows_tf32(call);
    fold.per_group = 1;
    fold.stride = {places * shape.n, shape.n, weights_ ? fold.channels : 1, weights_ ? 1 : taps};
    plan.columns = call.reserve_scratch(shape.m * shape.n * width_of(x));
    plan.product.emplace(call, shape);
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    FoldParams fold = plan.fold;
    fold.in = source(call.input(0));
    fold.bias = source(call.input(2));
    fold.out = sink(call.output(0));
    if (plan.product) {
      ProductOperands operands;
      operands.a = fold.in.data;
      operands.b = weights_ ? weights_.get() : call.input(1).data();
      fold.in.data = operands.y = call.scratch(plan.columns);
      plan.product->run(call, operands);
    } else {
      fold.weights = source(call.input(1));
      // Without weights the kernel would take its input, which is as empty, for products.
      if (call.input(1).size() == 0) fold.window.kernel[0] = 0;
    }
    stream_of(call).for_each<Kernel::fold>(fold, fold.count);
  }

 private:
  int64_t groups_;
  Weights weights_;
};

/// Each channel is an image of its own.
struct Col2Im {
  static void check(bp::Call& call) {
    if (call.output(0).rank() > bp::Window::kMaxAxes + 2) {
      bp::refuse("it has more than three spatial axes");
    }
  }

  FoldParams specialize(bp::Call& call) const {
    check(call);
    const Shape kernel = call.input_ints(2);
    const size_t rank = kernel.size();
    bp::Window window;
    for (size_t i = 0; i < rank; ++i) {
      const auto setting = [&](const char* name, int64_t absent, size_t shift = 0) {
        return window_extent(call.get_ints(name).empty() ? absent : call.get_ints(name)[i + shift]);
      };
      bp::WindowAxis& axis = window.axes[bp::Window::kMaxAxes - rank + i];
      axis = {call.output(0).shape()[i + 2], 0,
              window_extent(kernel[i]),      setting("strides", 1),
              setting("dilations", 1),       setting("pads", 0),
              setting("pads", 0, rank)};
      axis.out = ((axis.in + axis.before + axis.after - axis.span()) / axis.stride) + 1;
    }
    FoldParams fold{};
    fold.window = narrowed(window);
    const int64_t places = volume(fold.window.out);
    if (places != call.input(0).dim(2)) bp::invalid("the number of blocks does not fit the image");
    fold.count = count_of(call.output(0));
    fold.channels = fold.per_group = 1;
    fold.stride = {places * volume(fold.window.kernel), 1, places, 0};
    return fold;
  }

  void run(bp::Call& call, FoldParams fold) const {
    fold.in = source(call.input(0));
    fold.out = sink(call.output(0));
    stream_of(call).for_each<Kernel::fold>(fold, fold.count);
  }
};

}  // namespace

void declare_folding(bp::Plugin& plugin) {
  plugin.op<Col2Im>("Col2Im", kReals);
  plugin.op<ConvTranspose>("ConvTranspose", kReals).channels_last();
}

}  // namespace bp_cuda
