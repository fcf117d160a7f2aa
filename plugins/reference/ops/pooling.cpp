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

/// A global pool has no kernel_shape, and one window over the whole image.
void pool(const Task& task, const std::function<double(const Patch&)>& reduce) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Shape kernel = task.list("kernel_shape");
  const Window window(task, dims(x, 2), dims(y, 2), kernel.empty() ? dims(x, 2) : kernel);
  const Index plane = product(window.image);
  const Index places = product(window.places);
  task.for_ranges(extent(y, 0, 2), plane, [&](Index begin, Index end) {
    Reals image(plane);
    Reals result(places);
    Patch patch{window, begin, 0, {}, {}};
    for (; patch.channel < end; ++patch.channel) {
      load(x, patch.channel * plane, plane, image.data());
      for (patch.place = 0; patch.place < places; ++patch.place) {
        window.taps(patch.place, patch.taps);
        patch.values.clear();
        for (const Tap& tap : patch.taps) patch.values.push_back(image[tap.pixel]);
        result[patch.place] = reduce(patch);
      }
      store(y, patch.channel * places, places, result.data());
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
  kernels.add("GlobalAveragePool", average_pool);
  kernels.add("GlobalLpPool", lp_pool);
  kernels.add("GlobalMaxPool", max_pool);
  kernels.add("LpPool", lp_pool);
  kernels.add("MaxPool", max_pool);
  kernels.add("MaxUnpool", max_unpool);
}

}  // namespace reference
