// The ops of object detectors: suppressing boxes, and pooling over regions.
#include <algorithm>
#include <cmath>
#include <map>

#include "reference/kernels.hpp"
#include "reference/ops/sampling.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// In f32, the op's only dtype, so that an overlap that equals the threshold is seen to.
struct Box {
  Box(const float* numbers, bool centred) {
    for (int axis = 0; axis < 2; ++axis) {
      const float a = numbers[axis];
      const float b = numbers[axis + 2];
      low[axis] = centred ? a - b / 2 : std::min(a, b);
      high[axis] = centred ? a + b / 2 : std::max(a, b);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  /// Intersection over union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      shared *= std::max(
          0.0F, std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]));
    }
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  float low[2];
  float high[2];
};

/// The boxes kept so far, by where they start, so that a new one meets only its neighbours.
class KeptBoxes {
 public:
  explicit KeptBoxes(double most_overlap) : most_overlap_(most_overlap) {}

  Index size() const { return size_; }

  /// Keeps the box, unless one that is kept hides it.
  bool add(const Box& box) {
    if (most_overlap_ < 0 && size_ > 0) return false;
    // Any other box overlaps nothing.
    if (std::isfinite(box.area()) && box.area() > 0) {
      for (auto other = boxes_.lower_bound(box.low[0] - longest_);
           other != boxes_.end() && other->first < box.high[0]; ++other) {
        if (box.overlap(other->second) > most_overlap_) return false;
      }
      boxes_.emplace(box.low[0], box);
      longest_ = std::max(longest_, double{box.high[0]} - box.low[0]);
    }
    ++size_;
    return true;
  }

 private:
  double most_overlap_;
  std::multimap<double, Box> boxes_;
  double longest_ = 0;
  Index size_ = 0;
};

void non_max_suppression(const Task& task) {
  const Value scores = task.input(1);
  const Index classes = scores.dim(1);
  const Index boxes = scores.dim(2);
  const Index most = int_scalar(task.input(2));
  const double most_overlap = real_scalar(task.input(3));
  const bool has_floor = count(task.input(4)) > 0;
  const double floor = real_scalar(task.input(4));
  const bool centred = task.flag("center_point_box");
  Ints keys(boxes);
  Ints selected;
  for (Index line = 0; line * boxes < count(scores); ++line) {
    load_keys(scores, line * boxes, boxes, keys.data());
    Ints order;
    for (Index i = 0; i < boxes; ++i) {
      if (!has_floor || scores.data<float>()[line * boxes + i] > floor) order.push_back(i);
    }
    std::ranges::stable_sort(order, [&](Index a, Index b) { return keys[a] > keys[b]; });
    KeptBoxes kept(most_overlap);
    for (const Index i : order) {
      if (kept.size() >= most) break;
      const Box box(task.input(0).data<float>() + (line / classes * boxes + i) * 4, centred);
      if (kept.add(box)) selected.insert(selected.end(), {line / classes, line % classes, i});
    }
  }
  write(task.shaped_output(0, {std::ssize(selected) / 3, 3}), selected);
}

/// The sample points of one bin of a region along one axis. A point off the image is empty.
std::vector<Blend> bin_samples(const Task& task, const double* roi, Index axis, Index bin) {
  const bool half_pixel = task.get_string("coordinate_transformation_mode") == "half_pixel";
  const double scale = task.get_float("spatial_scale");
  const Index pixels = task.input(0).dim(axis);
  const double from = roi[3 - axis] * scale;
  const double length = roi[5 - axis] * scale - from;
  const double width =
      (half_pixel ? length : std::max(length, 1.0)) / static_cast<double>(task.output(0).dim(axis));
  const double start = from - (half_pixel ? 0.5 : 0) + static_cast<double>(bin) * width;
  const Index ratio = task.get_int("sampling_ratio");
  const Index points =
      ratio > 0 ? ratio : std::max<Index>(0, to_int(std::ceil(round_to(DType::f32, width))));
  constexpr Index kSparePoints = 1024;
  check_range("the number of samples across a bin", points, 0, pixels + kSparePoints);
  std::vector<Blend> samples(points);
  const auto size = static_cast<double>(pixels);
  for (Index i = 0; i < points && pixels > 0; ++i) {
    const double at = start + (static_cast<double>(i) + 0.5) * width / static_cast<double>(points);
    if (at >= -1 && at <= size) samples[i] = linear_blend(std::clamp(at, 0.0, size - 1));
  }
  return samples;
}

/// In max mode the op takes the largest weighted corner of any sample, not the largest sample.
double pool_samples(const std::vector<Blend>& samples, const double* image, bool takes_max) {
  constexpr size_t kCorners = 4;
  if (samples.empty()) return 0;
  double sum = 0;
  double top = -HUGE_VAL;
  for (const Blend& sample : samples) {
    sum += mix(sample, image);
    if (sample.size() < kCorners) top = larger(top, 0);
    for (const auto& [at, weight] : sample) top = larger(top, weight * image[at]);
  }
  return takes_max ? top : sum / static_cast<double>(samples.size());
}

void roi_align(const Task& task) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Reals pixels = reals(x);
  const Reals rois = reals(task.input(1));
  const Ints batches = ints(task.input(2));
  const Index bins = extent(y, 2);
  const Index plane = extent(x, 2);
  const bool takes_max = task.get_string("mode") == "max";
  for (const Index batch : batches) check_range("batch index", batch, 0, x.dim(0) - 1);
  task.for_ranges(y.dim(0) * bins, y.dim(1), [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Index roi = i / bins;
      const auto columns = bin_samples(task, &rois[4 * roi], 3, i % y.dim(3));
      std::vector<Blend> samples;
      for (const Blend& row : bin_samples(task, &rois[4 * roi], 2, i % bins / y.dim(3))) {
        for (const Blend& column : columns) samples.push_back(add_axis(row, column, x.dim(3)));
      }
      for (Index c = 0; c < y.dim(1); ++c) {
        const double* image = pixels.data() + (batches[roi] * y.dim(1) + c) * plane;
        const double value = pool_samples(samples, image, takes_max);
        store(y, (roi * y.dim(1) + c) * bins + i % bins, 1, &value);
      }
    }
  });
}

/// The pixels [first, second) of one bin along one axis. `roi` is (batch, x1, y1, x2, y2).
std::pair<Index, Index> bin_pixels(const Task& task, const double* roi, Index axis, Index bin) {
  const auto corner = [&](Index i) {
    return std::round(round_to(DType::f32, roi[i] * task.get_float("spatial_scale")));
  };
  const double start = corner(4 - axis);
  const double length = std::max(corner(6 - axis) - start + 1, 1.0);
  const auto edge = [&](Index i) {
    return static_cast<double>(i) * length / static_cast<double>(task.output(0).dim(axis));
  };
  const Index size = task.input(0).dim(axis);
  return {std::clamp<Index>(to_int(start + std::floor(edge(bin))), 0, size),
          std::clamp<Index>(to_int(start + std::ceil(edge(bin + 1))), 0, size)};
}

void max_roi_pool(const Task& task) {
  const Value x = task.input(0);
  const Shape shape = shape_of(task.output(0));
  const Reals pixels = reals(x);
  const Reals rois = reals(task.input(1));
  Reals result(product(shape));
  for (Index i = 0; i < std::ssize(result); ++i) {
    const Shape at = unravel(i, shape);
    const double* roi = &rois[5 * at[0]];
    check_range("batch index", to_int(roi[0]), 0, x.dim(0) - 1);
    const auto [top, bottom] = bin_pixels(task, roi, 2, at[2]);
    const auto [left, right] = bin_pixels(task, roi, 3, at[3]);
    const Index first_row = (to_int(roi[0]) * x.dim(1) + at[1]) * x.dim(2);
    if (top < bottom && left < right) result[i] = -HUGE_VAL;
    for (Index row = first_row + top; row < first_row + bottom; ++row) {
      for (Index j = left; j < right; ++j)
        result[i] = larger(result[i], pixels[row * x.dim(3) + j]);
    }
  }
  write(task.output(0), result);
}

}  // namespace

void add_detection(Kernels& kernels) {
  kernels.add("MaxRoiPool", max_roi_pool);
  kernels.add("NonMaxSuppression", non_max_suppression);
  kernels.add("RoiAlign", roi_align);
}

}  // namespace reference
