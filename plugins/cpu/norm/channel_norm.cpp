// The norms of channels-last images: Batch, Instance and GroupNormalization, and LRN.
#include <cmath>

#include "elementwise/loops.hpp"
#include "families.hpp"
#include "reduce/folds.hpp"

namespace backplane::cpu {
namespace {

/// An input as [images, pixels, channels].
struct Images {
  explicit Images(const bp::Call& call)
      : count(call.input(0).dim(0)),
        pixels(elements_in(call.input(0), 1, call.input(0).rank() - 1)),
        channels(call.input(0).dim(-1)) {
    if (call.input(0).rank() != 2 && !call.channels_last()) {
      bp::refuse("its channels are not last");
    }
  }

  size_t count;
  size_t pixels;
  size_t channels;
};

/// A norm, and the activation after it.
class ChannelNorm {
 public:
  /// The statistics are first taken over bands of pixels, which are read twice from the cache.
  struct Plan {
    Images images;
    size_t band_pixels = 0;
    size_t bands = 0;    ///< Of an image.
    size_t moments = 0;  ///< In scratch memory: [image][band][mean, squares][channel].
    size_t factors = 0;  ///< Likewise: [image][mean, factor][channel].
  };

  static void check(bp::Call& call) {
    if (call.get_int("training_mode") != 0) bp::refuse("it is training");
    if (call.input(0).rank() < 2) bp::refuse("it has no axis of channels");
  }

  explicit ChannelNorm(bp::Call& call) : measures_(call.op() != "BatchNormalization") {
    const Matcher matcher(call);
    Chain chain = matcher.start(0);
    activation_ = take_activation(matcher, chain);
    y_ = chain.end.index();
    call.reuse(chain.end, call.input(0));
  }

  Plan specialize(bp::Call& call) const {
    constexpr size_t kBandElements = 16384;
    constexpr size_t kFewestPixels = 32;
    constexpr size_t kMostPixels = 256;
    Plan plan{Images(call)};
    const auto [count, pixels, channels] = plan.images;
    plan.band_pixels =
        std::clamp(kBandElements / std::max<size_t>(channels, 1), kFewestPixels, kMostPixels);
    plan.bands = ceil_div(pixels, plan.band_pixels);
    const size_t pair_bytes = 2 * channels * sizeof(float);
    plan.moments = call.reserve_scratch(measures_ ? count * plan.bands * pair_bytes : 0);
    plan.factors = call.reserve_scratch((measures_ ? count : 1) * pair_bytes);
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    const Images images = plan.images;
    const size_t channels = images.channels;
    auto* factors = call.scratch<float>(plan.factors);
    measures_ ? measure(call, plan, factors) : read_statistics(call, channels, factors);
    const size_t rows = images.count * images.pixels;
    const size_t each = measures_ ? images.pixels : rows;
    machine.parallel_ranges(rows, 2 * grain_for(channels), [&](size_t row, size_t end, size_t) {
      for (size_t count = 0; row < end; row += count) {
        count = std::min({each - (row % each), end - row, plan.band_pixels});
        const float* means = factors + (row / each * 2 * channels);
        standardize_rows(machine,
                         {means, means + channels, call.input(2).data<float>(), activation_},
                         call.input(0).data<float>() + (row * channels), count, channels,
                         call.value(y_).data<float>() + (row * channels));
      }
    });
  }

 private:
  static void read_statistics(const bp::Call& call, size_t channels, float* factors) {
    const float epsilon = call.get_float("epsilon");
    const auto* scales = call.input(1).data<float>();
    const auto* variances = call.input(4).data<float>();
    std::copy_n(call.input(3).data<float>(), channels, factors);
    for (size_t i = 0; i < channels; ++i) {
      factors[channels + i] = scales[i] / std::sqrt(variances[i] + epsilon);
    }
  }

  static void measure(const bp::Call& call, const Plan& plan, float* factors) {
    const Machine& machine = machine_of(call);
    const Images images = plan.images;
    const size_t channels = images.channels;
    auto* moments = call.scratch<float>(plan.moments);
    const auto measure_bands = [&](size_t band, size_t end, size_t) {
      for (; band < end; ++band) {
        const size_t pixel = band % plan.bands * plan.band_pixels;
        const size_t row = (band / plan.bands * images.pixels) + pixel;
        column_moments(machine, call.input(0).data<float>() + (row * channels),
                       std::min(plan.band_pixels, images.pixels - pixel), channels,
                       moments + (band * 2 * channels));
      }
    };
    machine.parallel_ranges(images.count * plan.bands, grain_for(plan.band_pixels * channels),
                            measure_bands);
    const size_t groups = call.get_int("num_groups", channels);
    const size_t members = channels / groups;
    const double epsilon = call.get_float("epsilon");
    const auto* scales = call.input(1).data<float>();
    const auto join_groups = [&](size_t group, size_t end, size_t) {
      for (; group < end; ++group) {
        const size_t image = group / groups;
        const size_t first = group % groups * members;
        const auto [mean, variance] =
            join(plan, moments + (image * plan.bands * 2 * channels) + first, members);
        for (size_t i = first; i < first + members; ++i) {
          factors[(image * 2 * channels) + i] = mean;
          factors[(((image * 2) + 1) * channels) + i] = scales[i] / std::sqrt(variance + epsilon);
        }
      }
    };
    machine.parallel_ranges(images.count * groups, grain_for(4 * plan.bands * members),
                            join_groups);
  }

  /// The mean and variance of some adjacent channels, from those of their bands.
  static std::pair<double, double> join(const Plan& plan, const float* moments, size_t members) {
    const Images images = plan.images;
    // Differences from one of the means are small, so their squares cancel little.
    const double origin = moments[0];
    double sum = 0;
    double squares = 0;
    for (size_t pixel = 0; pixel < images.pixels; pixel += plan.band_pixels) {
      const size_t count = std::min(plan.band_pixels, images.pixels - pixel);
      for (size_t i = 0; i < members; ++i) {
        const double offset = moments[i] - origin;
        sum += count * offset;
        squares += moments[images.channels + i] + (count * offset * offset);
      }
      moments += 2 * images.channels;
    }
    const double count = images.pixels * members;
    return {origin + (sum / count), (squares - (sum * sum / count)) / count};
  }

  bool measures_;  ///< Otherwise the statistics are inputs.
  Activation activation_;
  int32_t y_ = -1;
};

/// x * exp(-beta * log(bias + alpha * the mean square of the nearby channels))
class LocalResponseNorm {
 public:
  struct Plan {
    Images images;
    size_t floats;  ///< Of each worker's scratch memory: a padded pixel, and its divisors.
  };

  static void check(bp::Call& call) {
    constexpr int64_t kWidest = 1024;
    ChannelNorm::check(call);
    if (!(call.get_float("bias") > 0 && call.get_float("alpha") >= 0 &&
          call.get_float("beta") > 0)) {
      bp::refuse("bias, alpha or beta is not positive");
    }
    if (call.get_int("size") > kWidest) bp::refuse("its window is too wide");
  }

  explicit LocalResponseNorm(bp::Call& call)
      : size_(call.get_int("size")),
        alpha_(call.get_float("alpha") / size_),
        bias_(call.get_float("bias")),
        exponent_(-call.get_float("beta")),
        add_(vector_loop(machine_of(call), "Add")),
        multiply_(vector_loop(machine_of(call), "Mul")),
        log_(vector_loop(machine_of(call), "Log")),
        exp_(vector_loop(machine_of(call), "Exp")) {}

  Plan specialize(bp::Call& call) const {
    const Images images(call);
    const size_t floats = round_up((2 * images.channels) + size_, 32);
    call.reserve_scratch(machine_of(call).workers() * floats * sizeof(float));
    return {images, floats};
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    const size_t channels = plan.images.channels;
    const auto normalize = [&](size_t pixel, size_t end, size_t worker) {
      float* const sums = call.scratch<float>() + (worker * plan.floats);
      float* const padded = sums + channels;
      std::fill_n(padded, channels + size_, 0.0F);
      for (; pixel < end; ++pixel) {
        const float* x = call.input(0).data<float>() + (pixel * channels);
        std::copy_n(x, channels, padded + ((size_ - 1) / 2));
        fold_columns(machine, Fold::sum_of_squares, padded, size_, 1, channels, sums);
        const auto apply = [&](Loop loop, const float* constant = nullptr) {
          loop({{sums, constant}, {1, 0}, sums, channels, {}});
        };
        apply(multiply_, &alpha_);
        apply(add_, &bias_);
        apply(log_);
        apply(multiply_, &exponent_);
        apply(exp_);
        multiply_(
            {{sums, x}, {1, 1}, call.output(0).data<float>() + (pixel * channels), channels, {}});
      }
    };
    machine.parallel_ranges(plan.images.count * plan.images.pixels, grain_for(channels), normalize);
  }

 private:
  size_t size_;
  float alpha_;
  float bias_;
  float exponent_;
  Loop add_;
  Loop multiply_;
  Loop log_;
  Loop exp_;
};

constexpr const char* kNorms[] = {"BatchNormalization", "GroupNormalization",
                                  "InstanceNormalization"};

}  // namespace

void declare_channel_norms(bp::Plugin& plugin) {
  const bp::DTypes f32 = {DType::f32};
  plugin.op<ChannelNorm>("BatchNormalization", f32).types(f32).types(f32).channels_last();
  plugin.op<ChannelNorm>("GroupNormalization", f32).channels_last();
  plugin.op<ChannelNorm>("InstanceNormalization", f32).channels_last();
  plugin.op<LocalResponseNorm>("LRN", f32).channels_last().overwrites(0);
}

void group_channel_norms(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    if (std::ranges::none_of(kNorms, [&](const char* op) { return matcher.is(node, op); }))
      continue;
    Chain chain = matcher.start(node);
    if (take_activation(matcher, chain)) matcher.propose<ChannelNorm>(chain.nodes);
  }
}

}  // namespace backplane::cpu
