// Ops that scale elements by statistics of their neighbours.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// Every input after the first has one element for each channel.
void per_channel(Inference& in) {
  same_shape(in);
  const Dim& channels = in.shape_at_least(0, 2)[1];
  for (size_t i = 1; i < in.num_inputs(); ++i) in.expect(i, {channels});
}

void batch_norm(Inference& in) {
  in.require(
      in.flag("training_mode") || (in.node.output(1) == kAbsent && in.node.output(2) == kAbsent),
      "the running statistics are outputs only in training mode");
  same_shape(in);
  const Dims& x = in.shape_at_least(0, 1);
  const Dim channels = x.size() > 1 ? x[1] : 1;
  for (size_t i = 1; i < in.num_inputs(); ++i) in.expect(i, {channels});
  for (size_t i = 1; i < in.num_outputs(); ++i) in.set(i, {channels});
}

void group_norm(Inference& in) {
  const int64_t groups = in.at_least("num_groups", 1);
  for (const size_t i : {1, 2}) {
    if (!in.ranked(i) || in.facts(0).rank() < 2 || is_table(in.shape(i))) continue;
    const Dims& scale = in.shape(i);
    if (scale.size() != 1 || (scale[0] == 1 && never_equal(in.shape(0)[1], 1))) {
      fail_irregular(kShapedScale, "the shape ", scale, " is not one number for each channel");
    }
  }
  per_channel(in);
  in.divide(in.shape(0)[1], groups, "the number of channels");
}

void rms_norm(Inference& in) {
  same_shape(in);
  in.axis(in.shape(0).size());
  in.expect_broadcasts_to(1, in.shape(0));
}

void layer_norm(Inference& in) {
  in.output(1).dtype = in.output(2).dtype = in.dtype_attribute("stash_type");
  rms_norm(in);
  in.expect_broadcasts_to(2, in.shape(0));
  if (in.num_outputs() == 1) return;
  Dims statistics = in.shape(0);
  for (size_t i = in.axis(statistics.size()); i < statistics.size(); ++i) statistics[i] = 1;
  in.set(1, statistics);
  in.set(2, statistics);
}

void lp_norm(Inference& in) {
  in.require(in.at_least("p", 1) <= 2, "p must be 1 or 2");
  same_shape(in);
  in.axis(in.shape(0).size());
}

void local_response_norm(Inference& in) {
  in.at_least("size", 1);
  per_channel(in);
}

void mean_variance_norm(Inference& in) {
  same_shape(in);
  in.axes(in.node.get_ints("axes"), in.shape(0).size());
}

constexpr const char* kUnary = "X:T -> Y:T; T=float";
constexpr const char* kLayerOptions = "axis:int=-1 epsilon:float=1e-5 stash_type:int=1";

constexpr Row kRows[] = {
    {"BatchNormalization",
     "X:T scale:U B:U input_mean:V input_var:V -> Y:T running_mean:V? running_var:V?; "
     "T=float U=float V=float",
     "epsilon:float=1e-5 momentum:float=0.9 training_mode:flag=0", kSpatial, batch_norm},
    {"InstanceNormalization", "input:T scale:T B:T -> output:T; T=float", "epsilon:float=1e-5",
     kSpatial, per_channel},
    {"GroupNormalization", "X:T scale:T bias:T -> Y:T; T=float",
     "epsilon:float=1e-5 num_groups:int! stash_type:int=1", kSpatial, group_norm},
    {"LayerNormalization", "X:T Scale:T B:T? -> Y:T Mean:U? InvStdDev:U?; T=float U=f32|bf16",
     kLayerOptions, 0, layer_norm},
    {"RMSNormalization", "X:T scale:U -> Y:U; T=float U=float", kLayerOptions, 0, rms_norm},
    {"LpNormalization", kUnary, "axis:int=-1 p:int=2", 0, lp_norm},
    {"LRN", kUnary, "alpha:float=1e-4 beta:float=0.75 bias:float=1 size:int!", kSpatial,
     local_response_norm},
    {"MeanVarianceNormalization", kUnary, "axes:ints=0,2,3 epsilon:float=1e-9", 0,
     mean_variance_norm},
};

}  // namespace

std::span<const Row> normalization_rows() { return kRows; }

}  // namespace bp::ops
