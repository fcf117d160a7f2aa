// Ops that slide a window: convolution and pooling.
#include <backplane/kit/window.hpp>

#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

constexpr size_t kLeadingAxes = 2;  // The batch and the channels.
/// A larger image is unfolded a part at a time.
constexpr int64_t kMostUnfolded = int64_t{8} << 20U;
/// Groups with fewer filters, as in a depthwise convolution, make products too small to launch.
constexpr int kLeastFiltersToMultiply = 16;

/// bp::Window in the form that a kernel takes.
Window make_window(bp::Call& call) {
  const bp::Window from(call);
  Window window{{},
                narrow(product(narrow_shape(call.input(0)), kLeadingAxes)),
                narrow(product(narrow_shape(call.output(0)), kLeadingAxes)),
                1};
  std::ranges::transform(from.axes, window.axis, [&](const bp::WindowAxis& axis) {
    narrow(((axis.out - 1) * axis.stride) + axis.span());
    narrow(axis.in + axis.after);
    window.taps = narrow(window.taps * axis.kernel);
    return WindowAxis{narrow(axis.in),     narrow(axis.out),      narrow(axis.kernel),
                      narrow(axis.stride), narrow(axis.dilation), narrow(axis.before),
                      narrow(axis.after)};
  });
  return window;
}

/// Whether unfolding would only copy the input.
bool is_pointwise(const Window& window) {
  return std::ranges::all_of(window.axis, [](const WindowAxis& slide) {
    return slide.taps == 1 && slide.stride == 1 && slide.pad_before == 0 && slide.pad_after == 0;
  });
}

/// A convolution at one set of shapes.
class Convolution {
 public:
  explicit Convolution(bp::Call& call)
      : window_(make_window(call)),
        images_(narrow(call.input(0).dim(0))),
        groups_(narrow(call.get_int("group"))),
        filters_(narrow(call.input(1).dim(0) / groups_)),
        channels_(narrow(narrow_shape(call.input(1))[1])),
        depth_(channels_ * window_.taps),
        biases_(make_walk({images_, groups_ * filters_, window_.outputs}, {{0, 1, 0}})),
        direct_(depth_ == 0 || (groups_ > 1 && filters_ < kLeastFiltersToMultiply)),
        unfolds_(!direct_ && !is_pointwise(window_)),
        width_(window_.outputs) {
    if (!unfolds_) return;
    width_ = std::min(width_, narrow(std::max<int64_t>(kMostUnfolded / depth_, 1)));
    call.reserve_scratch(sizeof(float) * depth_ * width_);
  }

  void operator()(const Launch& run) const {
    const int count = biases_.count;
    run.for_elements("fill", count, {biases_, 1.0F, run.input(2), run.output(0)});
    if (direct_) {
      return run.for_elements("convolve", count,
                              {count, window_, groups_, filters_, channels_, run.input(0),
                               run.input(1), run.output(0)});
    }
    for (int group = 0; group < images_ * groups_; ++group) {
      for (int first = 0; first < window_.outputs; first += width_) multiply(run, group, first);
    }
  }

 private:
  /// Adds the output positions from `first` on. Groups are numbered on from image to image.
  void multiply(const Launch& run, int group, int first) const {
    const int width = std::min(width_, window_.outputs - first);
    const Operand planes = run.input(0) + (group * channels_ * window_.inputs);
    if (unfolds_) {
      const int count = depth_ * width;
      run.for_elements("unfold", count, {count, window_, first, width, planes, run.scratch()});
    }
    Product product;
    product.rows = filters_;
    product.columns = width;
    product.depth = depth_;
    product.a = {run.input(1) + (group % groups_ * filters_ * depth_), product.depth};
    product.b = {unfolds_ ? run.scratch() : planes, product.columns};
    product.c = {run.output(0) + ((group * filters_ * window_.outputs) + first),
                 static_cast<size_t>(window_.outputs)};
    product.beta = 1;
    run.multiply(product);
  }

  Window window_;
  int images_;
  int groups_;
  int filters_;   ///< Of one group.
  int channels_;  ///< Of one group.
  int depth_;     ///< The weights of one filter.
  Walk biases_;
  bool direct_;
  bool unfolds_;
  int width_;  ///< The output positions of one product.
};

Work convolution(bp::Call& call) { return Convolution(call); }

Work pool(bp::Call& call) {
  const Window window = make_window(call);
  const int count = narrow(call.output(0).size());
  const int average = call.get_int("count_include_pad") != 0 ? kAverageWithPads : kAverage;
  const int op = call.op() == "MaxPool" ? kLargest : average;
  return [=](const Launch& run) {
    run.for_elements("pool", count, {count, window, op, run.input(0), run.output(0)});
  };
}

void check_pool(bp::Call& call) {
  bp::Window::check(call);
  if (call.output(1)) bp::refuse("its indices are wanted");
}

}  // namespace

void declare_windows(bp::Plugin& plugin) {
  plugin.op<Planned<pool>>("AveragePool", kF32).check(check_pool);
  plugin.op<Planned<convolution>>("Conv", kF32).check(bp::Window::check);
  plugin.op<Planned<pool>>("MaxPool", kF32).check(check_pool);
}

}  // namespace bp_opencl
