// Ops that read or write at positions which a tensor gives. Kernels check the indices themselves.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// The indices, counted from the front, if all of them and the extent are constants.
std::optional<Shape> known_indices(const Inference& in, const Dim& extent) {
  if (!in.facts(1).ints || !extent.is_constant()) return std::nullopt;
  Shape indices;
  for (const Dim& index : *in.facts(1).ints) {
    if (!index.is_constant()) return std::nullopt;
    in.require(index.value() >= -extent.value() && index.value() < extent.value(),
               "index {} is out of range for a dimension of {}", index, extent);
    indices.push_back(index.value() < 0 ? index.value() + extent.value() : index.value());
  }
  return indices;
}

void gather(Inference& in) {
  const std::span<const Dim> data = in.shape(0);
  const size_t axis = in.axis(data.size());
  in.set(0, joined(joined(part(in.shape(0), 0, axis), in.shape(1)), data.subspan(axis + 1)));
  if (!in.facts(0).evaluated()) return;
  const std::optional<Shape> indices = known_indices(in, data[axis]);
  const std::optional<Shape> shape = in.small_shape();
  if (!indices || !shape) return;
  const int64_t inner = product(data.subspan(axis + 1)).value();
  Shape positions(element_count(*shape));
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    const auto [outer, index] = std::div(i / inner, std::ssize(*indices));
    positions[i] = (((outer * data[axis].value()) + (*indices)[index]) * inner) + (i % inner);
  }
  in.pick(0, in.facts(0), positions);
}

/// For the ops that take one index for each element.
void check_element_indices(const Inference& in) {
  const Dims& data = in.shape(0);
  const Dims& indices = in.shape(1, data.size());
  const size_t axis = in.axis(data.size());
  for (size_t i = 0; i < data.size(); ++i) {
    in.require(i == axis || !always_less(data[i], indices[i]),
               "the indices' shape {} is larger than the data's {} beside the axis", indices, data);
  }
}

void gather_elements(Inference& in) {
  in.set(0, in.shape(1));
  check_element_indices(in);
}

void scatter_elements(Inference& in) {
  same_shape(in);
  in.expect(2, in.shape(1));
  check_element_indices(in);
}

/// The shape of the slices that the index tuples of input 1 select.
Dims selected_shape(const Inference& in, size_t batch) {
  const std::span<const Dim> data = in.shape_at_least(0, batch + 1);
  const Dims& indices = in.shape_at_least(1, batch + 1);
  if (!indices.back().is_constant()) throw RankUnknown();
  const auto depth = static_cast<size_t>(indices.back().value());
  in.require(batch + depth <= data.size(), "tuples of {} indices are too long for the shape {}",
             depth, in.shape(0));
  Dims shape = part(indices, 0, indices.size() - 1);
  for (size_t i = 0; i < batch; ++i) shape[i] = in.same(shape[i], data[i], "the batch dimensions");
  return joined(std::move(shape), data.subspan(batch + depth));
}

void gather_nd(Inference& in) { in.set(0, selected_shape(in, in.at_least("batch_dims", 0))); }

void scatter_nd(Inference& in) {
  same_shape(in);
  in.expect(2, selected_shape(in, 0));
}

void tensor_scatter(Inference& in) {
  same_shape(in);
  Dims update = in.shape_at_least(0, 2);
  const size_t axis = in.axis(update.size());
  in.require(axis != 0, "the axis cannot be the batch's");
  const Dim& length = in.shape(1, update.size())[axis];
  in.require(!always_less(update[axis], length),
             "an update of length {} does not fit a cache of {}", length, update[axis]);
  update[axis] = length;
  in.expect(1, update);
  in.expect(2, {update[0]});
}

void reverse_sequence(Inference& in) {
  same_shape(in);
  const int64_t batch = in.at_least("batch_axis", 0);
  in.require(batch + in.at_least("time_axis", 0) == 1, "batch_axis and time_axis must be 0 and 1");
  in.expect(1, {in.shape_at_least(0, 2)[batch]});
}

void one_hot(Inference& in) {
  Dim depth = in.scalar(1);
  if (const auto& reals = in.facts(1).reals) {
    const double real = reals->at(0);
    in.require(real >= 0 && real <= kMaxElements, "the depth is {}", real);
    depth = static_cast<int64_t>(real);
  }
  in.expect(2, {2});
  const Dims& indices = in.shape(0);
  const size_t axis = in.axis(indices.size() + 1);
  in.set(0, joined(joined(part(indices, 0, axis), {&depth, 1}), std::span(indices).subspan(axis)));
}

void embedding_bag(Inference& in) {
  in.shape(1, 1);
  const Dim& offsets = in.shape(2, 1)[0];
  in.require(offsets != 0, "offsets is empty, and must have one more element than there are bags");
  in.set(0, {offsets - 1, in.shape(0, 2)[1]});
}

void non_zero(Inference& in) {
  in.set(0, {in.ranked(0) ? std::ssize(in.shape(0)) : Dim::symbol(), Dim::symbol()});
}

/// Input 0 with an unknown number of slices along the axis, or of elements if there is no axis.
void select_slices(Inference& in) {
  if (!in.node.has("axis")) return in.set(0, unknown_shape(1));
  Dims shape = in.shape(0);
  shape[in.axis(shape.size())] = Dim::symbol();
  in.set(0, std::move(shape));
}

void compress(Inference& in) {
  if (in.ranked(1) && in.shape(1).size() != 1) {
    fail_irregular(kShapedList, "the condition has shape ", in.shape(1), ", and must be a list");
  }
  select_slices(in);
}

void unique(Inference& in) {
  for (size_t i = 1; i < in.num_outputs(); ++i) in.set(i, unknown_shape(1));
  select_slices(in);
}

void tf_idf(Inference& in) {
  const Node& node = in.node;
  in.require(!node.has("pool_strings"), "strings are not supported");
  in.at_least("max_gram_length", in.at_least("min_gram_length", 1));
  in.at_least("max_skip_count", 0);
  const auto counts = node.get_ints("ngram_counts");
  const int64_t pool = std::ssize(node.get_ints("pool_int64s"));
  int64_t grams = 0;
  for (int64_t n = 1; n <= std::ssize(counts); ++n) {
    const int64_t end = n < std::ssize(counts) ? counts[n] : pool;
    in.require(
        counts[n - 1] >= 0 && counts[n - 1] <= end && end <= pool && (end - counts[n - 1]) % n == 0,
        "ngram_counts does not divide the pool into whole n-grams");
    grams += (end - counts[n - 1]) / n;
  }
  int64_t width = 0;
  for (const int64_t index : in.each_at_least("ngram_indexes", grams, 0)) {
    width = std::max(width, index + 1);
  }
  in.require(!node.has("weights") || std::ssize(node.get_floats("weights")) == grams,
             "there must be one weight for each n-gram");
  Dims shape = in.shape_at_least(0, 1);
  in.require(shape.size() <= 2, "input X has shape {}, and must have rank 1 or 2", shape);
  shape.back() = width;
  in.set(0, std::move(shape));
}

constexpr const char* kGather = "data:T indices:U -> output:T; T=plain U=index";
constexpr const char* kScatter = "data:T indices:U updates:T -> output:T; T=plain U=index";

constexpr Row kRows[] = {
    {"Gather", kGather, "axis:int=0", kMovement, gather},
    {"GatherElements", kGather, "axis:int=0", kMovement, gather_elements},
    {"GatherND", kGather, "batch_dims:int=0", kMovement, gather_nd},
    {"ScatterElements", kScatter, "axis:int=0 reduction:string=none|add|mul|max|min|mean", 0,
     scatter_elements},
    {"ScatterND", kScatter, "reduction:string=none|add|mul|max|min|mean", 0, scatter_nd},
    {"TensorScatter", "past_cache:T update:T write_indices:i64? -> present_cache:T; T=any",
     "axis:int=-2 mode:string=linear|circular", kMovement, tensor_scatter},
    {"ReverseSequence", "input:T sequence_lens:i64 -> Y:T; T=plain",
     "batch_axis:int=1 time_axis:int=0", kMovement, reverse_sequence},
    {"OneHot", "indices:T depth:number! values:U -> output:U; T=number U=plain", "axis:int=-1", 0,
     one_hot},
    {"EmbeddingBag", "weights:T indices:U offsets:U -> output:T; T=float U=index",
     "mode:string=sum|mean|max", 0, embedding_bag},
    {"NonZero", "X:T -> Y:i64; T=plain", "", kDataShaped, non_zero},
    {"Compress", "input:T condition:bool -> output:T; T=plain", "axis:int", kDataShaped, compress},
    {"Unique", "X:T -> Y:T indices:i64? inverse_indices:i64? counts:i64?; T=plain",
     "axis:int sorted:flag=1", kDataShaped, unique},
    {"TfIdfVectorizer", "X:T -> Y:f32; T=index",
     "max_gram_length:int! max_skip_count:int! min_gram_length:int! mode:string!TF|IDF|TFIDF "
     "ngram_counts:ints! ngram_indexes:ints! pool_int64s:ints pool_strings:strings weights:floats",
     0, tf_idf},
};

}  // namespace

std::span<const Row> indexing_rows() { return kRows; }

}  // namespace bp::ops
