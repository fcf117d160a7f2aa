// Ops that resample images, and those that work on boxes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

enum ResizeInput : size_t { kRoi = 1, kScales, kSizes };

/// Older opsets leave an input out by giving an empty tensor.
bool is_given(const Inference& in, size_t i) {
  return in.has(i) && (!in.ranked(i) || product(in.shape(i)) != 0);
}

void expect_list(const Inference& in, size_t i, int64_t length) {
  if (in.ranked(i) && in.shape(i).size() != 1 && !is_table(in.shape(i))) {
    fail_irregular(kShapedList, "input ", in.node.def->input(i).name, " has shape ", in.shape(i),
                   ", and must be a list");
  }
  in.expect(i, {length});
}

Dim whole_extent(const Inference& in, double extent) {
  in.require(extent <= kMaxElements, "the output would have a dimension of {}", extent);
  return static_cast<int64_t>(extent);
}

Dim scaled(const Inference& in, const Dim& extent, double scale) {
  in.require(scale > 0 && scale <= kMaxElements, "a scale is {}", scale);
  if (scale == std::floor(scale)) return extent * static_cast<int64_t>(scale);
  if (!extent.is_constant()) return Dim::symbol();
  // In f32, as exporters expect: 10 * 0.7 is then 7.
  return whole_extent(in, static_cast<float>(extent.value()) * static_cast<float>(scale));
}

/// The extents with the input's proportions that fit inside, or cover, those of `sizes`.
Dims keep_aspect_ratio(const Inference& in, const Dims& extents, const Dims& sizes, bool inside) {
  double scale = inside ? INFINITY : 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (!extents[i].is_constant() || !sizes[i].is_constant()) return unknown_shape(sizes.size());
    in.require(extents[i] != 0 && sizes[i].value() >= 0, "{} cannot be resized to {}", extents,
               sizes);
    const double ratio =
        static_cast<double>(sizes[i].value()) / static_cast<double>(extents[i].value());
    scale = inside ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  Dims result;
  for (const Dim& extent : extents) {
    result.push_back(whole_extent(in, (scale * static_cast<double>(extent.value())) + 0.5));
  }
  return result;
}

Dims resized_extents(const Inference& in, Dims extents) {
  const bool by_sizes = is_given(in, kSizes);
  const size_t input = by_sizes ? kSizes : kScales;
  if (!in.has_length(kScales) || !in.has_length(kSizes)) return unknown_shape(extents.size());
  in.require(by_sizes != is_given(in, kScales), "it needs either scales or sizes");
  expect_list(in, input, std::ssize(extents));
  if (!in.facts(input).evaluated()) return unknown_shape(extents.size());
  if (!by_sizes) {
    for (size_t i = 0; i < extents.size(); ++i) {
      extents[i] = scaled(in, extents[i], (*in.facts(kScales).reals)[i]);
    }
    return extents;
  }
  const std::string_view policy = in.node.get_string("keep_aspect_ratio_policy");
  if (policy == "stretch") return in.list(kSizes);
  return keep_aspect_ratio(in, extents, in.list(kSizes), policy == "not_larger");
}

void resize(Inference& in) {
  Dims shape = in.shape(0);
  Shape axes = in.axes(in.node.get_ints("axes"), shape.size());
  if (axes.empty()) {
    axes.resize(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (in.node.get_string("coordinate_transformation_mode") == "tf_crop_and_resize") {
    in.require(is_given(in, kRoi), "tf_crop_and_resize needs roi");
    expect_list(in, kRoi, 2 * std::ssize(axes));
  }
  Dims extents;
  for (const int64_t axis : axes) extents.push_back(shape[axis]);
  extents = resized_extents(in, std::move(extents));
  for (size_t i = 0; i < axes.size(); ++i) {
    in.require(shape[axes[i]] != 0 || extents[i].lowest() <= 0, "axis {} is empty", axes[i]);
    shape[axes[i]] = extents[i];
  }
  in.set(0, std::move(shape));
}

/// Input 0, as images that have a pixel to sample.
const Dims& images(const Inference& in) {
  const Dims& x = in.shape_at_least(0, 3);
  in.require(std::find(x.begin() + 2, x.end(), Dim(0)) == x.end(),
             "the images of shape {} are empty", x);
  return x;
}

void grid_sample(Inference& in) {
  const Dims& x = images(in);
  const Dims& grid = in.shape(1, x.size());
  in.same(grid.back(), std::ssize(x) - 2, "the grid's coordinates and the spatial axes");
  in.set(0, joined({in.same(x[0], grid[0], "the batches"), x[1]}, part(grid, 1, grid.size() - 1)));
}

void affine_grid(Inference& in) {
  Dims shape = in.list(1);
  in.require(shape.size() == 4 || shape.size() == 5, "size is {}, and must have 4 or 5 values",
             shape);
  const int64_t axes = std::ssize(shape) - 2;
  in.expect(0, {shape[0], axes, axes + 1});
  shape.erase(shape.begin() + 1);
  shape.emplace_back(axes);
  in.set(0, std::move(shape));
}

/// Each region, given by `width` numbers, becomes an image of the size `pooled`.
void pool_regions(Inference& in, int64_t width, const Shape& pooled) {
  in.shape(0, 4);
  const Dim& regions = in.shape(1, 2)[0];
  in.expect(1, {regions, width});
  in.expect(2, {regions});
  in.set(0, {regions, images(in)[1], pooled[0], pooled[1]});
}

void roi_align(Inference& in) {
  in.at_least("sampling_ratio", 0);
  pool_regions(in, 4, {in.at_least("output_height", 1), in.at_least("output_width", 1)});
}

void max_roi_pool(Inference& in) { pool_regions(in, 5, in.each_at_least("pooled_shape", 2, 1)); }

void non_max_suppression(Inference& in) {
  in.set(0, {Dim::symbol(), 3});
  for (const size_t i : {2, 3, 4}) in.expect_single(i);
  const Dims& scores = in.shape(1, 3);
  in.expect(0, {scores[0], scores[2], 4});
}

constexpr Row kRows[] = {
    {"Resize", "X:T roi:float!? scales:f32!? sizes:i64!? -> Y:T; T=plain",
     "antialias:flag=0 axes:ints coordinate_transformation_mode:string=half_pixel|"
     "half_pixel_symmetric|pytorch_half_pixel|align_corners|asymmetric|tf_crop_and_resize|"
     "tf_half_pixel_for_nn cubic_coeff_a:float=-0.75 exclude_outside:flag=0 "
     "extrapolation_value:float=0 keep_aspect_ratio_policy:string=stretch|not_larger|not_smaller "
     "mode:string=nearest|linear|cubic "
     "nearest_mode:string=round_prefer_floor|round_prefer_ceil|floor|ceil",
     kSpatial, resize},
    {"GridSample", "X:T grid:U -> Y:T; T=plain U=float",
     "align_corners:flag=0 mode:string=linear|nearest|cubic "
     "padding_mode:string=zeros|border|reflection",
     0, grid_sample},
    {"AffineGrid", "theta:T size:i64! -> grid:T; T=float", "align_corners:flag=0", 0, affine_grid},
    {"RoiAlign", "X:T rois:T batch_indices:i64 -> Y:T; T=float",
     "coordinate_transformation_mode:string=half_pixel|output_half_pixel mode:string=avg|max "
     "output_height:int=1 output_width:int=1 sampling_ratio:int=0 spatial_scale:float=1",
     0, roi_align},
    {"MaxRoiPool", "X:T rois:T -> Y:T; T=float", "pooled_shape:ints! spatial_scale:float=1", 0,
     max_roi_pool},
    {"NonMaxSuppression",
     "boxes:f32 scores:f32 max_output_boxes_per_class:i64? iou_threshold:f32? score_threshold:f32? "
     "-> selected_indices:i64",
     "center_point_box:flag=0", kDataShaped, non_max_suppression},
};

}  // namespace

std::span<const Row> sampling_rows() { return kRows; }

}  // namespace bp::ops
