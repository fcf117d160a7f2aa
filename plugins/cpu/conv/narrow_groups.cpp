// Conv and ConvTranspose of f32 whose groups have too few outputs to fill a vector. A vector holds
// the outputs of several groups instead, so the input is first spread out to lie as they do.
// Spread input: [pixel][input of a group][output]. Weights: [tap][input of a group][output].
#include <functional>

#include "conv/method.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kLineFloats = kCacheLine / sizeof(float);
/// The sums of a part of a line stay in the L1 cache while the taps are added to them.
constexpr size_t kPartFloats = 4096;
constexpr size_t kFewestPixels = 8;

class NarrowGroups final : public Method {
 public:
  NarrowGroups(const Machine& machine, const Filter& filter)
      : machine_(machine),
        filter_(filter),
        outputs_(filter.bias.size()),
        inputs_(filter.group_inputs()),
        padded_(round_up(outputs_, kLineFloats)),
        part_(std::max(kFewestPixels, kPartFloats / padded_)),
        weights_(filter.taps * inputs_ * outputs_) {
    const std::vector<float> stored = filter.floats(machine);
    const size_t members = outputs_ / filter.groups;
    for (size_t output = 0; output < outputs_; ++output) {
      const size_t group = output / members;
      for (size_t input = 0; input < inputs_; ++input) {
        const size_t pair = filter.transposed
                                ? (((group * inputs_) + input) * members) + (output % members)
                                : (output * inputs_) + input;
        for (size_t tap = 0; tap < filter.taps; ++tap) {
          weights_[(((tap * inputs_) + input) * outputs_) + output] =
              stored[(pair * filter.taps) + tap];
        }
      }
    }
    if (inputs_ == 1 && members == 1) return;
    for (size_t i = 0; i < inputs_ * outputs_; ++i) {
      sources_.push_back((i % outputs_ / members * inputs_) + (i / outputs_));
    }
  }

  size_t scratch_bytes(const Window& window) const override {
    return (sums_floats() + (x_pixels(window) * sources_.size())) * sizeof(float);
  }

  void run(const Window& window, const Operands& operands) const override {
    auto* const scratch = reinterpret_cast<float*>(operands.scratch);
    const auto* x = static_cast<const float*>(operands.x);
    if (!sources_.empty()) {
      spread(x, x_pixels(window), scratch + sums_floats());
      x = scratch + sums_floats();
    }
    const size_t width = y_size(window.width());
    const size_t pixels = filter_.transposed ? window.pixels() : window.places();
    const auto run_range = [&](size_t pixel, size_t end, size_t worker) {
      float* const sums = scratch + (worker * part_ * padded_);
      for (size_t count = 0; pixel < end; pixel += count) {
        const size_t first = pixel % width;
        count = std::min({part_, width - first, end - pixel});
        add_taps(window, x, pixel / width, first, first + count, sums);
        finish(sums, operands, pixel, count);
      }
    };
    machine_.parallel_ranges(pixels, 2 * grain_for(weights_.size()), run_range);
  }

 private:
  /// Along one axis: `count` pixels of x from `x` on, and those of y that a tap joins them to.
  struct Pairs {
    int64_t x;
    int64_t y;
    int64_t count;
  };

  int64_t x_size(const WindowAxis& slide) const {
    return filter_.transposed ? slide.out : slide.in;
  }
  int64_t y_size(const WindowAxis& slide) const {
    return filter_.transposed ? slide.in : slide.out;
  }
  size_t x_pixels(const Window& window) const {
    return filter_.transposed ? window.places() : window.pixels();
  }
  size_t sums_floats() const { return machine_.workers() * part_ * padded_; }

  void spread(const float* x, size_t pixels, float* to) const {
    const size_t size = sources_.size();
    machine_.parallel_ranges(pixels, grain_for(size), [&](size_t pixel, size_t end, size_t) {
      for (; pixel < end; ++pixel) {
        const float* from = x + (pixel * filter_.groups * inputs_);
        for (size_t i = 0; i < size; ++i) to[(pixel * size) + i] = from[sources_[i]];
      }
    });
  }

  /// Those that end in the pixels [first, last) of y.
  Pairs pairs(const WindowAxis& slide, int64_t tap, int64_t first, int64_t last) const {
    const int64_t shift = (tap * slide.dilation) - slide.before;
    const auto first_place_from = [&](int64_t pixel) -> int64_t {
      return pixel <= shift ? 0 : ceil_div(pixel - shift, slide.stride);
    };
    const bool transposed = filter_.transposed;
    const int64_t place =
        transposed ? first_place_from(first) : std::max(first, first_place_from(0));
    const int64_t end = transposed ? std::min(slide.out, first_place_from(last))
                                   : std::min(last, first_place_from(slide.in));
    const int64_t pixel = (place * slide.stride) + shift;
    return {transposed ? place : pixel, transposed ? pixel : place, end - place};
  }

  /// Computes the sums of the pixels [first, last) of a line of y.
  void add_taps(const Window& window, const float* x, size_t line, int64_t first, int64_t last,
                float* sums) const {
    const auto& [depth, height, width] = window.axes;
    const int64_t row = line % y_size(height);
    const int64_t plane = line / y_size(height) % y_size(depth);
    const int64_t image = line / y_size(height) / y_size(depth);
    const size_t pixel_floats = inputs_ * outputs_;
    for (int64_t i = 0; i < last - first; ++i)
      std::ranges::copy(filter_.bias, sums + (i * padded_));
    ChannelProducts products;
    products.channels = outputs_;
    products.terms = inputs_;
    products.x_step = pixel_floats * (filter_.transposed ? 1 : width.stride);
    products.sums_step = padded_ * (filter_.transposed ? width.stride : 1);
    const auto add = conv_loops(machine_).add_channel_products;
    for (int64_t d = 0; d < depth.kernel; ++d) {
      const Pairs planes = pairs(depth, d, plane, plane + 1);
      for (int64_t h = 0; planes.count > 0 && h < height.kernel; ++h) {
        const Pairs rows = pairs(height, h, row, row + 1);
        const int64_t source = (((image * x_size(depth)) + planes.x) * x_size(height)) + rows.x;
        for (int64_t w = 0; rows.count > 0 && w < width.kernel; ++w) {
          const Pairs columns = pairs(width, w, first, last);
          if (columns.count <= 0) continue;
          const size_t tap = (((d * height.kernel) + h) * width.kernel) + w;
          products.x = x + (((source * x_size(width)) + columns.x) * pixel_floats);
          products.weights = weights_.data() + (tap * pixel_floats);
          products.sums = sums + ((columns.y - first) * padded_);
          products.places = columns.count;
          add(products);
        }
      }
    }
  }

  void finish(const float* sums, const Operands& operands, size_t pixel, size_t count) const {
    float* const y = static_cast<float*>(operands.y) + (pixel * outputs_);
    const auto* const residual = static_cast<const float*>(operands.residual);
    for (size_t at = 0; at < count * outputs_; at += outputs_, sums += padded_) {
      if (residual == nullptr) {
        std::copy_n(sums, outputs_, y + at);
      } else {
        const float* other = residual + (pixel * outputs_) + at;
        std::transform(sums, sums + outputs_, other, y + at, std::plus<>());
      }
    }
    if (!filter_.activation) return;
    vector_loop(machine_, "Activation")({{y}, {1}, y, count * outputs_, filter_.activation});
  }

  const Machine& machine_;
  Filter filter_;
  size_t outputs_;
  size_t inputs_;  ///< Of a group.
  size_t padded_;  ///< From one pixel's sums to the next.
  size_t part_;    ///< The pixels that are computed at once.
  std::vector<float> weights_;
  /// The channel of x for each element of a spread pixel. Empty if x already lies so.
  std::vector<size_t> sources_;
};

}  // namespace

std::unique_ptr<Method> make_narrow_groups(const Machine& machine, const Filter& filter) {
  constexpr size_t kMostOutputs = 3;
  const bool suits = filter.x_dtype == DType::f32 && filter.groups > 1 &&
                     filter.bias.size() <= filter.groups * kMostOutputs &&
                     filter.group_inputs() * filter.taps <= kLongestSum;
  // It leaves padding out, but a Conv's zeros count where they meet an infinite weight.
  if (!suits || !(filter.transposed || filter.is_finite(machine))) return nullptr;
  return std::make_unique<NarrowGroups>(machine, filter);
}

}  // namespace backplane::cpu
