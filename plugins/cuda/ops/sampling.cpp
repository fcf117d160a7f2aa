// Ops that read channels-first images at points which another tensor gives.
#include "ops/families.hpp"
#include "ops/product.hpp"
#include "ops/window.hpp"

namespace bp_cuda {
namespace {

/// Reads input 0 linearly, with zeros around it.
Sampler sampler_of(const bp::Call& call) {
  bp::Window::check(call);
  const bp::Value x = call.input(0);
  Sampler sampler{{1, 1, 1}, Filter::linear, Outside::zeros, false};
  for (int i = 1; i <= x.rank() - 2; ++i) sampler.extent[3 - i] = window_extent(x.dim(-i));
  return sampler;
}

struct GridSample {
  static void check(bp::Call& call) { bp::Window::check(call); }

  Sampler specialize(bp::Call& call) const {
    const std::string_view mode = call.get_string("mode");
    const std::string_view padding = call.get_string("padding_mode");
    Sampler sampler = sampler_of(call);
    if (mode == "nearest") sampler.filter = Filter::nearest;
    if (mode == "cubic") sampler.filter = Filter::cubic;
    if (padding == "border") sampler.outside = Outside::border;
    if (padding == "reflection") sampler.outside = Outside::reflection;
    sampler.corners = call.get_int("align_corners") != 0;
    return sampler;
  }

  void run(bp::Call& call, const Sampler& sampler) const {
    const bp::Value y = call.output(0);
    stream_of(call).for_each<Kernel::grid_sample>(
        {source(call.input(0)), source(call.input(1)), sink(y), sampler, count_of(y), y.dim(1),
         product(shape_of(y), 2), y.rank() - 2},
        count_of(y));
  }
};

void affine_grid(bp::Call& call) {
  const bp::Value y = call.output(0);
  AffineParams p{source(call.input(0)), sink(y),
                 count_of(y),           {1, 1, 1},
                 y.rank() - 2,          call.get_int("align_corners") != 0};
  for (int i = 0; i < p.axes; ++i) p.extent[i] = y.dim(-2 - i);
  stream_of(call).for_each<Kernel::affine_grid>(p, p.count);
}

struct RoiAlign {
  Sampler specialize(bp::Call& call) const { return sampler_of(call); }

  void run(bp::Call& call, const Sampler& sampler) const {
    Stream& stream = stream_of(call);
    const bp::Value x = call.input(0);
    const bp::Value y = call.output(0);
    stream.for_each<Kernel::roi_align>(
        {source(x),
         source(call.input(1)),
         call.input(2).data<int64_t>(),
         sink(y),
         sampler,
         count_of(y),
         x.dim(0),
         x.dim(1),
         {y.dim(2), y.dim(3)},
         call.get_int("sampling_ratio"),
         call.get_float("spatial_scale"),
         call.get_string("coordinate_transformation_mode") == "half_pixel",
         call.get_string("mode") == "max",
         stream.fault_word()},
        count_of(y));
  }
};

/// The weights of each group times the columns that a kernel has sampled.
class DeformConv {
 public:
  struct Plan {
    Window window;
    int64_t count;  // Of the columns' elements.
    size_t columns;
    Product product;
  };

  static void check(bp::Call& call) {
    if (call.input(0).rank() != 4) bp::refuse("cuda's DeformConv takes two spatial axes");
  }

  explicit DeformConv(bp::Call& call) { gpu_of(call).blas(); }

  Plan specialize(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const Window window = window_of(call);
    ProductShape shape;
    shape.type = type_of(x);
    shape.batch = call.get_int("group", 1);
    shape.m = call.input(1).dim(0) / shape.batch;
    shape.k = product(shape_of(call.input(1)), 1);
    shape.n = volume(window.out);
    shape.a_stride = shape.m * shape.k;
    shape.b_stride = shape.k * shape.n;
    shape.tf32 = allows_tf32(call);
    const int64_t count = x.dim(0) * shape.batch * shape.b_stride;
    return {window, count, call.reserve_scratch(count * width_of(x)), Product(call, shape)};
  }

  void run(bp::Call& call, const Plan& plan) const {
    Stream& stream = stream_of(call);
    const bp::Value x = call.input(0);
    const bp::Value y = call.output(0);
    const bp::Value bias = call.input(3);
    void* columns = call.scratch(plan.columns);
    stream.for_each<Kernel::deform>({source(x),
                                     source(call.input(2)),
                                     source(call.input(4)),
                                     {columns, type_of(x)},
                                     plan.window,
                                     plan.count,
                                     x.dim(1) / call.get_int("offset_group", 1)},
                                    plan.count);
    if (bias) copy_dense(stream, bias, {shape_of(y), {0, 1, 0, 0}}, y.data());
    for (int64_t image = 0; image < y.dim(0); ++image) {
      ProductOperands operands;
      operands.a = call.input(1).data();
      operands.b = advance(columns, plan.count / y.dim(0) * image, width_of(x));
      operands.y = advance(y.data(), count_of(y) / y.dim(0) * image, width_of(x));
      operands.c = bias ? operands.y : nullptr;
      plan.product.run(call, operands);
    }
  }
};

}  // namespace

void declare_sampling(bp::Plugin& plugin) {
  plugin.op("AffineGrid", kReals, affine_grid);
  plugin.op<DeformConv>("DeformConv", kReals);
  plugin.op<GridSample>("GridSample", kReals).types(kReals);
  plugin.op<RoiAlign>("RoiAlign", kReals);
}

}  // namespace bp_cuda
