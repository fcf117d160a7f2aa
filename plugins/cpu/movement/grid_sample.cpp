// GridSample on 2-D images, by the nearest pixel or by the four around a point.
#include <cmath>
#include <span>

#include "families.hpp"

namespace backplane::cpu {
namespace {

/// The pixels that one place reads in each channel. Those off the image are left out.
struct Sample {
  std::array<int64_t, 4> offsets;
  std::array<float, 4> weights;
  size_t count;
};

class GridSample {
 public:
  static void check(bp::Call& call) {
    if (call.input(0).rank() != 4) bp::refuse("the images are not 2-D");
    if (call.get_string("mode").ends_with("cubic")) bp::refuse("it is cubic");
    if (call.get_string("padding_mode") == "reflection") bp::refuse("it reflects");
  }

  explicit GridSample(bp::Call& call)
      : nearest_(call.get_string("mode") == "nearest"),
        clamps_(call.get_string("padding_mode") == "border"),
        corners_(call.get_int("align_corners") != 0) {}

  void run(bp::Call& call) const {
    const size_t places = elements_in(call.output(0), 2, 4);
    const auto sample_places = [&](size_t at, size_t end, size_t) {
      for (size_t count = 0; at < end; at += count) {
        count = std::min({kBand, places - (at % places), end - at});
        sample_band(call, at / places, at % places, count);
      }
    };
    const bp::Value x = call.input(0);
    machine_of(call).parallel_ranges(x.dim(0) * places, grain_for(4 * x.dim(1)), sample_places);
  }

 private:
  /// Places that are located once, for all the channels.
  static constexpr size_t kBand = 128;

  /// From [-1, 1] to pixels. NaN stays NaN, and so reads no pixel.
  double pixel_of(float coordinate, int64_t size) const {
    const double unit = (coordinate + 1.0) / 2;
    const double at = corners_ ? unit * (size - 1) : (unit * size) - 0.5;
    const double kept = clamps_ ? std::clamp<double>(at, 0, size - 1) : at;
    return nearest_ ? std::nearbyint(kept) : kept;
  }

  Sample locate(const float* point, int64_t height, int64_t width) const {
    const double x = pixel_of(point[0], width);
    const double y = pixel_of(point[1], height);
    Sample sample{};
    for (const double row : {std::floor(y), std::floor(y) + 1}) {
      for (const double column : {std::floor(x), std::floor(x) + 1}) {
        const double weight = (1 - std::abs(y - row)) * (1 - std::abs(x - column));
        if (!(weight > 0 && row >= 0 && row < height && column >= 0 && column < width)) continue;
        sample.offsets[sample.count] = static_cast<int64_t>((row * width) + column);
        sample.weights[sample.count++] = static_cast<float>(weight);
      }
    }
    return sample;
  }

  void sample_band(const bp::Call& call, size_t image, size_t first, size_t count) const {
    const bp::Value x = call.input(0);
    const size_t places = elements_in(call.output(0), 2, 4);
    const float* points = call.input(1).data<float>() + (((image * places) + first) * 2);
    Sample samples[kBand];
    for (size_t i = 0; i < count; ++i) samples[i] = locate(points + (2 * i), x.dim(2), x.dim(3));
    for (size_t plane = image * x.dim(1); plane < (image + 1) * x.dim(1); ++plane) {
      const float* pixels = x.data<float>() + (plane * x.dim(2) * x.dim(3));
      float* y = call.output(0).data<float>() + (plane * places) + first;
      for (const Sample& sample : std::span(samples, count)) {
        float sum = 0;
        for (size_t i = 0; i < sample.count; ++i)
          sum += pixels[sample.offsets[i]] * sample.weights[i];
        *y++ = sum;
      }
    }
  }

  bool nearest_;
  bool clamps_;
  bool corners_;
};

}  // namespace

void declare_grid_sample(bp::Plugin& plugin) {
  plugin.op<GridSample>("GridSample", {DType::f32}).types({DType::f32});
}

}  // namespace backplane::cpu
