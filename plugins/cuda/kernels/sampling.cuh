// Kernels that read an image between its pixels, or spread values over one. A thread makes one
// output element.
#pragma once

#include "elements.cuh"
#include "sampling_params.hpp"

namespace bp_cuda {

BP_DEVICE void resize(const ResizeParams& p) {
  for_each(p.walk.count, [&](int64_t i) {
    int64_t base[1];
    locate(p.walk, i, base);
    const ResizeTerm* first[kResizedAxes];
    const ResizeTerm* end[kResizedAxes];
    BP_UNROLL
    for (int a = 0; a < kResizedAxes; ++a) {
      const ResizeAxis& axis = p.axes[a];
      const int64_t coordinate = axis.extent == 1 ? 0 : i / axis.step % axis.extent;
      first[a] = axis.terms + axis.starts[coordinate];
      end[a] = axis.terms + axis.starts[coordinate + 1];
    }
    if (p.width != 0) {
      const int64_t offset = first[0]->offset + first[1]->offset + first[2]->offset;
      return move(p.width, p.out.data, i, p.in.data, base[0] + offset);
    }
    Total<float> sum;
    BP_NO_UNROLL
    for (const ResizeTerm* z = first[0]; z != end[0]; ++z) {
      BP_NO_UNROLL
      for (const ResizeTerm* y = first[1]; y != end[1]; ++y) {
        const int64_t row = base[0] + z->offset + y->offset;
        const float weight = z->weight * y->weight;
        BP_NO_UNROLL
        for (const ResizeTerm* x = first[2]; x != end[2]; ++x) {
          sum.add(weight * x->weight * load_real(p.in, row + x->offset));
        }
      }
    }
    store(p.out, i, sum.value);
  });
}

/// The weight of a pixel at a distance. A NaN gives 0.
BP_DEVICE float weight_at(Filter filter, float d) {
  constexpr float a = -0.75F;  // Of Keys' cubic.
  if (filter != Filter::cubic) return fmaxf(0.0F, 1 - d);
  if (d <= 1) return ((((a + 2) * d) - (a + 3)) * d * d) + 1;
  return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/// The pixel that stands for one which may be outside the image, or -1 for a zero.
BP_DEVICE int pixel_for(const Sampler& s, int pixel, int extent) {
  if (pixel >= 0 && pixel < extent) return pixel;
  if (s.outside == Outside::zeros) return -1;
  if (s.outside == Outside::border || extent == 1) return pixel < 0 ? 0 : extent - 1;
  const int period = 2 * (s.corners ? extent - 1 : extent);
  const int phase = ((pixel % period) + period) % period;
  return phase < extent ? phase : period - phase - (s.corners ? 0 : 1);
}

/// Calls `body(pixel, weight)` for the pixels along one axis that count at a coordinate.
template <class Body>
BP_DEVICE void for_each_pixel(const Sampler& s, int extent, float at, const Body& body) {
  constexpr float far = 1 << 30;  // Beyond every image, and within int.
  if (s.outside == Outside::border) at = fminf(fmaxf(at, -2.0F), static_cast<float>(extent) + 1);
  if (s.filter == Filter::nearest) at = rintf(at);
  const int below = static_cast<int>(floorf(fminf(fmaxf(at, -far), far)));
  const int reach = s.filter == Filter::cubic ? 2 : 1;
  const float fraction = at - static_cast<float>(below);
  BP_NO_UNROLL
  for (int step = 1 - reach; step <= reach; ++step) {
    const float weight = weight_at(s.filter, fabsf(static_cast<float>(step) - fraction));
    const int pixel = pixel_for(s, below + step, extent);
    if (weight != 0 && pixel >= 0) body(pixel, weight);
  }
}

/// Calls `body(term)` for each weighted pixel at a point of an image, which are numbered through
/// the channels and the batch.
template <class Body>
BP_DEVICE void for_each_term(const Sampler& s, Source in, int64_t image, const float (&at)[3],
                             const Body& body) {
  for_each_pixel(s, s.extent[0], at[0], [&](int z, float deep) {
    for_each_pixel(s, s.extent[1], at[1], [&](int y, float down) {
      const int64_t row = ((((image * s.extent[0]) + z) * s.extent[1]) + y) * s.extent[2];
      for_each_pixel(s, s.extent[2], at[2], [&](int x, float across) {
        body(deep * down * across * load_real(in, row + x));
      });
    });
  });
}

BP_DEVICE void grid_sample(const GridParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t image = i / p.places;
    const int64_t point = (image / p.channels * p.places) + (i - (image * p.places));
    float at[3] = {};
    BP_UNROLL
    for (int j = 0; j < 3; ++j) {
      if (j >= p.axes) continue;
      const float unit = load_real(p.grid, (point * p.axes) + j) + 1;
      const auto extent = static_cast<float>(p.sampler.extent[2 - j]);
      at[2 - j] = p.sampler.corners ? unit / 2 * (extent - 1) : ((unit * extent) - 1) / 2;
    }
    float sum = 0;
    for_each_term(p.sampler, p.in, image, at, [&](float term) { sum += term; });
    store(p.out, i, sum);
  });
}

BP_DEVICE void affine_grid(const AffineParams& p) {
  for_each(p.count, [&](int64_t i) {
    int64_t position = i / p.axes;
    const int64_t image = position / (p.extent[0] * p.extent[1] * p.extent[2]);
    const int64_t row = ((image * p.axes) + (i % p.axes)) * (p.axes + 1);
    float sum = load_real(p.theta, row + p.axes);
    BP_NO_UNROLL
    for (int j = 0; j < p.axes; position /= p.extent[j++]) {
      const auto at = static_cast<float>(position % p.extent[j]);
      const auto extent = static_cast<float>(p.extent[j]);
      const float unit = p.corners ? at / fmaxf(extent - 1, 1.0F) : (at + 0.5F) / extent;
      sum += load_real(p.theta, row + j) * ((2 * unit) - 1);
    }
    store(p.out, i, sum);
  });
}

/// The points that one bin of a region samples along an axis: `count` of them, evenly in `size`.
struct Bin {
  float start, size, count;

  BP_DEVICE float point(int i) const {
    return start + ((static_cast<float>(i) + 0.5F) * size / count);
  }
};

/// Axis 0 is the height.
BP_DEVICE Bin bin_of(const RegionParams& p, int64_t region, int axis, int64_t bin) {
  const float from = load_real(p.regions, (4 * region) + 1 - axis);
  const float length = (load_real(p.regions, (4 * region) + 3 - axis) - from) * p.scale;
  const float size =
      (p.half_pixel ? length : fmaxf(length, 1.0F)) / static_cast<float>(p.bins[axis]);
  return {(from * p.scale) - (p.half_pixel ? 0.5F : 0) + (static_cast<float>(bin) * size), size,
          p.ratio > 0 ? static_cast<float>(p.ratio) : fmaxf(ceilf(size), 0.0F)};
}

/// The largest is of the weighted corners of the samples, as in ONNX.
BP_DEVICE float pool_bin(const RegionParams& p, int64_t image, Bin rows, Bin columns) {
  const auto height = static_cast<float>(p.sampler.extent[1]);
  const auto width = static_cast<float>(p.sampler.extent[2]);
  Total<float> sum;
  float peak = -INFINITY;
  BP_NO_UNROLL
  for (int i = 0; i < static_cast<int>(rows.count); ++i) {
    BP_NO_UNROLL
    for (int j = 0; j < static_cast<int>(columns.count); ++j) {
      const float y = rows.point(i);
      const float x = columns.point(j);
      int corners = 0;
      if (y >= -1 && y <= height && x >= -1 && x <= width) {
        const float at[3] = {0, fminf(fmaxf(y, 0.0F), height - 1),
                             fminf(fmaxf(x, 0.0F), width - 1)};
        for_each_term(p.sampler, p.in, image, at, [&](float term) {
          sum.add(term);
          peak = maximum(peak, term);
          ++corners;
        });
      }
      if (corners < 4) peak = maximum(peak, 0.0F);
    }
  }
  const float samples = rows.count * columns.count;
  return samples == 0 ? 0 : p.largest ? peak : sum.value / samples;
}

BP_DEVICE void roi_align(const RegionParams& p) {
  constexpr int spare_points = 1024;  // A vast region must not keep the GPU busy for good.
  for_each(p.count, [&](int64_t i) {
    const int64_t plane = i / p.bins[1] / p.bins[0];
    const int64_t region = plane / p.channels;
    const int64_t image = p.images[region];
    const Bin rows = bin_of(p, region, 0, i / p.bins[1] % p.bins[0]);
    const Bin columns = bin_of(p, region, 1, i % p.bins[1]);
    const bool bounded = rows.count <= static_cast<float>(p.sampler.extent[1] + spare_points) &&
                         columns.count <= static_cast<float>(p.sampler.extent[2] + spare_points);
    float y = 0;
    if (image < 0 || image >= p.batch || !bounded) {
      *p.fault = bounded ? Fault::index : Fault::region;
    } else {
      y = pool_bin(p, (image * p.channels) + (plane % p.channels), rows, columns);
    }
    store(p.out, i, y);
  });
}

BP_DEVICE void deform(const DeformParams& p) {
  const Window& w = p.window;
  const Sampler sampler{{1, w.in[1], w.in[2]}, Filter::linear, Outside::zeros, false};
  const int64_t places = int64_t{w.out[1]} * w.out[2];
  const int taps = w.kernel[1] * w.kernel[2];
  for_each(p.count, [&](int64_t i) {
    const int64_t place = i % places;
    const auto tap = static_cast<int>(i / places % taps);
    const int64_t channel = i / places / taps;
    const int64_t moved = (channel / p.per_group * taps) + tap;
    const auto along = [&](int axis, int64_t at, int step) {
      const int64_t regular = (at * w.stride[axis]) - w.before[axis] + (step * w.dilation[axis]);
      return static_cast<float>(regular) +
             load_real(p.offsets, (((2 * moved) + axis - 1) * places) + place);
    };
    const float at[3] = {0, along(1, place / w.out[2], tap / w.kernel[2]),
                         along(2, place % w.out[2], tap % w.kernel[2])};
    float sum = 0;
    for_each_term(sampler, p.in, channel, at, [&](float term) { sum += term; });
    if (p.mask.data != nullptr) sum *= load_real(p.mask, (moved * places) + place);
    store(p.out, i, sum);
  });
}

/// Calls `body(place, tap)` for each tap that falls on a pixel, along one axis.
template <class Body>
BP_DEVICE void for_each_source(const Window& w, int axis, int pixel, const Body& body) {
  int start = pixel + w.before[axis];
  BP_NO_UNROLL
  for (int tap = 0; tap < w.kernel[axis] && start >= 0; ++tap, start -= w.dilation[axis]) {
    const int place = start / w.stride[axis];
    if (place * w.stride[axis] == start && place < w.out[axis]) body(place, tap);
  }
}

BP_DEVICE void fold(const FoldParams& p) {
  const Window& w = p.window;
  const int64_t taps = int64_t{w.kernel[0]} * w.kernel[1] * w.kernel[2];
  for_each(p.count, [&](int64_t i) {
    const int64_t channel = i % p.channels;
    const int64_t group = channel / p.per_group;
    int64_t image = i / p.channels;
    int pixel[3];
    BP_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      pixel[axis] = static_cast<int>(image % w.in[axis]);
      image /= w.in[axis];
    }
    Total<float> sum{p.bias.data == nullptr ? 0 : load_real(p.bias, channel)};
    const auto add = [&](int64_t place, int64_t tap) {
      const int64_t in = (image * p.stride.image) + (place * p.stride.place) +
                         (tap * p.stride.tap) + (group * p.stride.channel);
      if (p.weights.data == nullptr) return sum.add(load_real(p.in, in));
      BP_NO_UNROLL
      for (int64_t c = 0; c < p.depth; ++c) {
        const int64_t filter = (((group * p.depth) + c) * p.per_group) + (channel % p.per_group);
        sum.add(load_real(p.in, in + c) * load_real(p.weights, (filter * taps) + tap));
      }
    };
    for_each_source(w, 0, pixel[0], [&](int64_t z, int deep) {
      for_each_source(w, 1, pixel[1], [&](int64_t y, int down) {
        for_each_source(w, 2, pixel[2], [&](int64_t x, int across) {
          add((((z * w.out[1]) + y) * w.out[2]) + x,
              (((deep * w.kernel[1]) + down) * w.kernel[2]) + across);
        });
      });
    });
    store(p.out, i, sum.value);
  });
}

}  // namespace bp_cuda
