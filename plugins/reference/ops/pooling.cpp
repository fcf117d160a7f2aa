// Pooling with any number of spatial axes.
#include <algorithm>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/reduction.hpp"
#include "reference/window.hpp"

namespace reference {
namespace {

/// The pixels of one channel under the window at one place.
struct Patch {
  const Window& window;
  Index channel;  ///< Counted through the whole batch.
  Index place;
  std::vector<Tap> taps;
  Reals values;
};

void pool(const Task& task, const std::function<double(const Patch&)>& reduce) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Window window(task, dims(x, 2), dims(y, 2), task.list("kernel_shape"));
  const Index plane = product(window.image);
  const Index places = product(window.places);
  task.for_ranges(extent(y, 0, 2), plane, [&](Index begin, Index end) {
    Patch patch{window, begin, 0, {}, {}};
    for (; patch.channel < end; ++patch.channel) {
      for (patch.place = 0; patch.place < places; ++patch.place) {
        window.taps(patch.place, patch.taps);
        patch.values.resize(patch.taps.size());
        for (size_t i = 0; i < patch.taps.size(); ++i) {
          load(x, patch.channel * plane + patch.taps[i].pixel, 1, &patch.values[i]);
        }
        const double result = reduce(patch);
        store(y, patch.channel * places + patch.place, 1, &result);
      }
    }
  });
}

void average_pool(const Task& task) {
  const bool with_padding = task.flag("count_include_pad");
  pool(task, [&](const Patch& patch) {
    return sum_of(patch.values) / (with_padding ? patch.window.padded_taps(patch.place)
                                                : static_cast<double>(patch.values.size()));
  });
}

void lp_pool(const Task& task) {
  const auto p = static_cast<double>(task.get_int("p"));
  pool(task, [p](const Patch& patch) {
    double sum = 0;
    for (const double value : patch.values) sum += std::pow(std::fabs(value), p);
    return std::pow(sum, 1 / p);
  });
}

/// Where the patch's largest value is in the whole input; -1 if it lies wholly on padding.
Index index_of_max(const Patch& patch, double top, bool column_major) {
  if (patch.taps.empty()) return -1;
  size_t best = 0;
  while (patch.values[best] != top && !std::isnan(patch.values[best])) ++best;
  const Shape& image = patch.window.image;
  if (!column_major) return patch.channel * product(image) + patch.taps[best].pixel;
  const Shape at = unravel(patch.taps[best].pixel, image);
  Index index = patch.channel;
  for (size_t axis = image.size(); axis-- > 0;) index = index * image[axis] + at[axis];
  return index;
}

void max_pool(const Task& task) {
  const Value indices = task.output(1);
  const bool column_major = task.flag("storage_order");
  const double least = lowest(task.input(0).dtype());
  pool(task, [&](const Patch& patch) {
    const double top = patch.values.empty() ? least : max_of(patch.values);
    if (indices) {
      const Index index = index_of_max(patch, top, column_major);
      store(indices, patch.channel * product(patch.window.places) + patch.place, 1, &index);
    }
    return top;
  });
}

/// Folds each channel's whole image. `finish` gets the total and the number of pixels.
template <class Fold, class Finish>
void global_pool(const Task& task, double identity, const Fold& fold, const Finish& finish) {
  const Index plane = extent(task.input(0), 2);
  task.for_ranges(count(task.output(0)), plane, [&](Index begin, Index end) {
    for (Index channel = begin; channel < end; ++channel) {
      double total = identity;
      for_pieces<double>(plane, [&](Index first, Reals& piece) {
        load(task.input(0), channel * plane + first, std::ssize(piece), piece.data());
        for (const double value : piece) total = fold(total, value);
      });
      total = finish(total, static_cast<double>(plane));
      store(task.output(0), channel, 1, &total);
    }
  });
}

void global_average_pool(const Task& task) {
  global_pool(task, 0, std::plus<>(), std::divides<>());
}

void global_lp_pool(const Task& task) {
  const auto p = static_cast<double>(task.get_int("p"));
  global_pool(
      task, 0, [p](double sum, double value) { return sum + std::pow(std::fabs(value), p); },
      [p](double sum, double) { return std::pow(sum, 1 / p); });
}

void global_max_pool(const Task& task) {
  const double least = lowest(task.input(0).dtype());
  global_pool(task, -HUGE_VAL, larger,
              [least](double top, double pixels) { return pixels == 0 ? least : top; });
}

void max_unpool(const Task& task) {
  const Value y = task.output(0);
  const Ints indices = ints(task.input(1));
  fill_with_zeros(y);
  for (Index i = 0; i < std::ssize(indices); ++i) {
    check_range("index", indices[i], 0, count(y) - 1);
    move_elements(y, indices[i], task.input(0), i, 1);
  }
}

}  // namespace

void add_pooling(Kernels& kernels) {
  kernels.add("AveragePool", average_pool);
  kernels.add("GlobalAveragePool", global_average_pool);
  kernels.add("GlobalLpPool", global_lp_pool);
  kernels.add("GlobalMaxPool", global_max_pool);
  kernels.add("LpPool", lp_pool);
  kernels.add("MaxPool", max_pool);
  kernels.add("MaxUnpool", max_unpool);
}

}  // namespace reference
