// Convolutions with any number of spatial axes, as matrix products over gathered pixels.
#include <algorithm>

#include "reference/kernels.hpp"
#include "reference/ops/conversion.hpp"
#include "reference/ops/sampling.hpp"
#include "reference/product.hpp"
#include "reference/window.hpp"

namespace reference {
namespace {

/// Changes a finished sum, given its output channel.
using Finish = std::function<double(double sum, Index channel)>;

/// One product for each image and group. `gather` fills a panel's [channels x taps, places].
void convolve(const Task& task, const Reals& weights,
              std::function<void(const Panel&, double*)> gather, const Finish& finish) {
  const Value y = task.output(0);
  const Index groups = task.get_int("group", 1);
  const Index m = y.dim(1) / groups;
  const Index n = extent(y, 2);
  const Index k = std::ssize(weights) / y.dim(1);
  Products<double>{y.dim(0) * groups,
                   m,
                   n,
                   k,
                   [&](Index batch, Index first, Index, Reals&) {
                     return weights.data() + (batch % groups * m + first) * k;
                   },
                   std::move(gather),
                   [&](const Panel& panel, Index row, double* sums) {
                     const Index channel = panel.batch % groups * m + row;
                     for (Index j = 0; j < panel.width; ++j) sums[j] = finish(sums[j], channel);
                     store(y, (panel.batch * m + row) * n + panel.first, panel.width, sums);
                   }}
      .run(task);
}

/// A tensor less its zero point, which is one number or one for each position of the first axis.
Reals less_zero_point(Value value, Value zero_point) {
  Reals values = reals(value);
  const Reals zeros = reals(zero_point);
  for (size_t i = 0; !zeros.empty() && i < values.size(); ++i) {
    values[i] -= zeros[i / (values.size() / zeros.size()) % zeros.size()];
  }
  return values;
}

void convolve_pixels(const Task& task, Value w, Value x_zero, Value w_zero, const Finish& finish) {
  const Reals zeros = reals(x_zero);
  const Index groups = task.get_int("group", 1);
  const Window window(task, dims(task.input(0), 2), dims(task.output(0), 2), dims(w, 2));
  const Index channels = w.dim(1);
  const Index plane = product(window.image);
  const Index kernel = product(window.kernel);
  const auto gather = [&](const Panel& panel, double* columns) {
    std::fill_n(columns, channels * kernel * panel.width, 0);
    const Index first = panel.batch * channels * plane;
    const double zero = zeros.empty() ? 0 : zeros[panel.batch / groups % zeros.size()];
    std::vector<Tap> taps;
    Reals pixel(channels);
    for (Index j = 0; j < panel.width; ++j) {
      window.taps(panel.first + j, taps);
      for (const Tap& tap : taps) {
        load(task.input(0), first + tap.pixel, channels, pixel.data(), plane);
        for (Index c = 0; c < channels; ++c) {
          columns[(c * kernel + tap.weight) * panel.width + j] = pixel[c] - zero;
        }
      }
    }
  };
  convolve(task, less_zero_point(w, w_zero), gather, finish);
}

Finish add_bias(const Task& task, size_t input) {
  return [bias = reals_or(task.input(input), task.output(0).dim(1), 0)](double sum, Index channel) {
    return sum + bias[channel];
  };
}

void conv(const Task& task) { convolve_pixels(task, task.input(1), {}, {}, add_bias(task, 2)); }

void conv_integer(const Task& task) {
  convolve_pixels(task, task.input(1), task.input(2), task.input(3),
                  [](double sum, Index) { return sum; });
}

void qlinear_conv(const Task& task) {
  const Finish biased = add_bias(task, 8);
  const Reals w_scales = broadcast_reals(task.input(4), {task.output(0).dim(1)});
  const double scale = real_scalar(task.input(1)) / real_scalar(task.input(6));
  const double zero = real_scalar(task.input(7));
  const Quantizer quantize(task.output(0).dtype());
  convolve_pixels(task, task.input(3), task.input(2), task.input(5), [&](double sum, Index c) {
    return quantize(biased(sum, c) * scale * w_scales[c], zero);
  });
}

/// Each tap is moved by its own offset, read between pixels, and scaled by its mask.
void deform_conv(const Task& task) {
  const Value w = task.input(1);
  const Window window(task, dims(task.input(0), 2), dims(task.output(0), 2), dims(w, 2));
  const Reals x = reals(task.input(0));
  const Reals offsets = reals(task.input(2));
  const Reals mask = reals(task.input(4));
  const Index rank = std::ssize(window.image);
  const Index kernel = product(window.kernel);
  const Index places = product(window.places);
  const Index per_offset_group = task.input(0).dim(1) / task.get_int("offset_group", 1);
  const auto sample = [&](Index channel, Index tap, Index place) {
    const Index moved = channel / per_offset_group * kernel + tap;
    const Shape in_kernel = unravel(tap, window.kernel);
    const Shape in_output = unravel(place, window.places);
    Blend blend{{channel, mask.empty() ? 1 : mask[moved * places + place]}};
    for (Index axis = 0; axis < rank; ++axis) {
      const Index regular = in_output[axis] * window.strides[axis] - window.pads[axis] +
                            in_kernel[axis] * window.dilations[axis];
      const double at =
          static_cast<double>(regular) + offsets[(moved * rank + axis) * places + place];
      blend = add_axis(blend, linear_blend(at), window.image[axis]);
    }
    return mix(blend, x.data());
  };
  const auto gather = [&](const Panel& panel, double* columns) {
    for (Index row = 0; row < w.dim(1) * kernel; ++row) {
      for (Index j = 0; j < panel.width; ++j) {
        *columns++ = sample(panel.batch * w.dim(1) + row / kernel, row % kernel, panel.first + j);
      }
    }
  };
  convolve(task, reals(w), gather, add_bias(task, 3));
}

/// Adds [taps, places] columns to the pixels that their taps fall on.
void spread(const Window& window, const double* columns, Reals& image) {
  const Index places = product(window.places);
  std::vector<Tap> taps;
  for (Index place = 0; place < places; ++place) {
    window.taps(place, taps);
    for (const Tap& tap : taps) image[tap.pixel] += columns[tap.weight * places + place];
  }
}

Window transposed_window(const Task& task) {
  Window window(task, dims(task.output(0), 2), dims(task.input(0), 2), dims(task.input(1), 2));
  const std::string_view mode = task.get_string("auto_pad");
  if (task.get_ints("output_shape").empty() && !mode.starts_with("SAME")) return window;
  const Shape extra = task.list("output_padding", window.image.size());
  for (size_t axis = 0; axis < window.image.size(); ++axis) {
    const Index total = std::max<Index>(0, window.reach(axis) + extra[axis] - window.image[axis]);
    window.pads[axis] = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
  }
  return window;
}

void conv_transpose(const Task& task) {
  const Value w = task.input(1);
  const Value y = task.output(0);
  const Window window = transposed_window(task);
  const Index channels = w.dim(0) / task.get_int("group", 1);
  const Index kernel = product(window.kernel);
  const Index places = product(window.places);
  const Index plane = product(window.image);
  const Reals x = reals(task.input(0));
  const Reals bias = reals_or(task.input(2), y.dim(1), 0);
  task.for_ranges(extent(y, 0, 2), plane, [&](Index begin, Index end) {
    Reals weights(kernel * channels);
    Reals columns(kernel * places);
    for (Index i = begin; i < end; ++i) {
      const Index m = i % y.dim(1);
      const Index first_weight = (m / w.dim(1) * channels * w.dim(1) + m % w.dim(1)) * kernel;
      load(w, View({kernel, channels}, {1, w.dim(1) * kernel}, first_weight), 0, kernel * channels,
           weights.data());
      multiply(weights.data(), x.data() + i / w.dim(1) * channels * places, columns.data(), kernel,
               places, channels);
      Reals image(plane, bias[m]);
      spread(window, columns.data(), image);
      store(y, i * plane, plane, image.data());
    }
  });
}

void col2im(const Task& task) {
  const Value y = task.output(0);
  Window window(task, dims(y, 2), Shape(y.rank() - 2, 1), ints(task.input(2)));
  const size_t rank = window.image.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const Index padded = window.image[axis] + window.pads[axis] + window.pads[rank + axis];
    window.places[axis] = (padded - window.reach(axis)) / window.strides[axis] + 1;
  }
  const Index places = product(window.places);
  check_range("the number of blocks", task.input(0).dim(2), places, places);
  const Index plane = product(window.image);
  const Reals columns = reals(task.input(0));
  for (Index i = 0; i < extent(y, 0, 2); ++i) {
    Reals image(plane);
    spread(window, columns.data() + i * product(window.kernel) * places, image);
    store(y, i * plane, plane, image.data());
  }
}

}  // namespace

void add_convolution(Kernels& kernels) {
  kernels.add("Col2Im", col2im);
  kernels.add("Conv", conv);
  kernels.add("ConvInteger", conv_integer);
  kernels.add("ConvTranspose", conv_transpose);
  kernels.add("DeformConv", deform_conv);
  kernels.add("QLinearConv", qlinear_conv);
}

}  // namespace reference
