// The ops that the core runs itself: branches, loops, sequences and optionals.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

void expect_dtype(const Inference& in, size_t i, DType dtype) {
  const Operand& operand = in.node.def->input(i);
  in.require(dtype == DType::unknown || contains(operand.dtypes, dtype), "input {} cannot be {}",
             operand.name, dtype);
}

const Facts& tensor_input(const Inference& in, size_t i) {
  in.require(!in.facts(i).sequence, "input {} must be a tensor", in.node.def->input(i).name);
  expect_dtype(in, i, in.facts(i).dtype);
  return in.facts(i);
}

const Facts& sequence_input(const Inference& in) {
  in.require(in.facts(0).sequence || in.facts(0).dtype == DType::unknown,
             "the first input must be a sequence");
  return in.facts(0);
}

void expect_scalar(const Inference& in, size_t i) {
  if (!in.has(i)) return;
  tensor_input(in, i);
  in.expect_single(i);
}

/// What holds for a value that is one of the two.
Facts either(const Inference& in, const Facts& a, const Facts& b) {
  if (a.dtype != DType::unknown && b.dtype != DType::unknown) {
    in.require(a.dtype == b.dtype, "it mixes the dtypes {} and {}", a.dtype, b.dtype);
    in.require(a.sequence == b.sequence, "it mixes a tensor and a sequence");
  }
  Facts facts;
  facts.dtype = a.dtype != DType::unknown ? a.dtype : b.dtype;
  facts.sequence = a.sequence || b.sequence;
  facts.optional = a.optional || b.optional;
  if (!a.shape || a.rank() != b.rank()) return facts;
  Dims& shape = facts.shape.emplace(*a.shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != (*b.shape)[i]) shape[i] = Dim::symbol();
  }
  return facts;
}

/// The dtype, the rank and the constant dimensions, as a tensor or a sequence of such tensors.
Facts alike(const Facts& facts, bool sequence) {
  Facts result{facts.dtype, sequence, false, facts.shape, {}, {}};
  if (!result.shape) return result;
  for (Dim& dim : *result.shape) {
    if (!dim.is_constant()) dim = Dim::symbol();
  }
  return result;
}

const Facts& result_of(const Graph& body, size_t i) { return body[body.outputs.at(i)].facts; }

void branch(Inference& in) {
  expect_scalar(in, 0);
  const Dim condition = in.scalar(0);
  for (size_t i = 0; i < in.num_outputs(); ++i) {
    const Facts& then = result_of(in.node.bodies.at(0), i);
    const Facts& otherwise = result_of(in.node.bodies.at(1), i);
    in.output(i) = either(in, then, otherwise);
    if (condition.is_constant()) in.output(i).shape = (condition != 0 ? then : otherwise).shape;
  }
}

void loop(Inference& in) {
  expect_scalar(in, 0);
  expect_scalar(in, 1);
  const Graph& body = in.node.bodies.at(0);
  const Facts& condition = result_of(body, 0);
  in.require(!condition.sequence &&
                 (condition.dtype == DType::boolean || condition.dtype == DType::unknown),
             "its body's first output must be a bool tensor");
  const size_t carried = in.num_inputs() - in.node.captures - 2;
  for (size_t i = 0; i < in.num_outputs(); ++i) {
    const Facts& result = result_of(body, i + 1);
    Facts& output = in.output(i);
    if (i < carried) {
      output = either(in, in.facts(i + 2), result);
      output.optional = result.optional;
      continue;
    }
    in.require(!result.sequence, "scan output {} must be a tensor", i - carried);
    output = alike(result, false);
    if (output.shape) output.shape = joined({Dim::symbol()}, *output.shape);
  }
}

void sequence_empty(Inference& in) {
  in.output().dtype = in.dtype_attribute("dtype", DType::f32);
  in.output().sequence = true;
}

void sequence_construct(Inference& in) {
  Facts element = tensor_input(in, 0);
  for (size_t i = 1; i < in.num_inputs(); ++i) element = either(in, element, tensor_input(in, i));
  in.output() = alike(element, true);
}

void sequence_insert(Inference& in) {
  expect_scalar(in, 2);
  in.output() = alike(either(in, alike(sequence_input(in), false), tensor_input(in, 1)), true);
}

void sequence_at(Inference& in) {
  expect_scalar(in, 1);
  in.output() = alike(sequence_input(in), false);
}

void sequence_erase(Inference& in) {
  sequence_at(in);
  in.output().sequence = true;
}

void sequence_length(Inference& in) {
  sequence_input(in);
  in.output() = tensor_facts(DType::i64, {});
}

void split_to_sequence(Inference& in) {
  Facts& output = in.output() = alike(tensor_input(in, 0), true);
  if (in.has(1)) {
    in.require(tensor_input(in, 1).rank() <= 1, "split must be a scalar or a list");
  }
  const size_t axis = in.axis(in.shape(0).size());
  (*output.shape)[axis] = in.has(1) ? Dim::symbol() : 1;
  if (!in.has(1) && !in.flag("keepdims")) {
    output.shape->erase(output.shape->begin() + static_cast<int64_t>(axis));
  }
}

void concat_from_sequence(Inference& in) {
  Facts& output = in.output() = alike(sequence_input(in), false);
  if (!output.shape) return;
  Dims& shape = *output.shape;
  const bool stack = in.flag("new_axis");
  const size_t axis = in.axis(shape.size() + (stack ? 1 : 0));
  if (stack) shape.emplace(shape.begin() + static_cast<int64_t>(axis));
  shape[axis] = Dim::symbol();
}

void optional(Inference& in) {
  Facts& output = in.output();
  if (in.has(0)) {
    output = alike(in.facts(0), in.facts(0).sequence);
  } else {
    // The importer gives the type as the elements' dtype, then whether it is a sequence.
    const auto type = in.node.get_ints("type");
    in.require(type.size() >= 2, "it needs an input or a type");
    output.dtype = in.dtype_attribute("type");
    output.sequence = type[1] != 0;
  }
  output.optional = true;
}

void optional_element(Inference& in) { in.output() = alike(in.facts(0), in.facts(0).sequence); }

void optional_has_element(Inference& in) { in.output() = tensor_facts(DType::boolean, {}); }

constexpr Row kRows[] = {
    {"If", "cond:bool captures:any?* -> outputs:any*", "", kControl, branch},
    {"Loop", "M:i64? cond:bool? v_initial:any?* -> v_final_and_scan_outputs:any*",
     "body_shapes:ints", kControl, loop},
    {"SequenceEmpty", "-> sequence:any", "dtype:int", kControl, sequence_empty},
    {"SequenceConstruct", "inputs:any* -> sequence:any", "", kControl, sequence_construct},
    {"SequenceInsert", "sequence:any tensor:any position:index? -> result:any", "", kControl,
     sequence_insert},
    {"SequenceAt", "sequence:any position:index -> tensor:any", "", kControl, sequence_at},
    {"SequenceErase", "sequence:any position:index? -> result:any", "", kControl, sequence_erase},
    {"SequenceLength", "sequence:any -> length:i64", "", kControl, sequence_length},
    {"SplitToSequence", "input:plain split:index? -> sequence:plain", "axis:int=0 keepdims:flag=1",
     kControl, split_to_sequence},
    {"ConcatFromSequence", "sequence:plain -> result:plain", "axis:int! new_axis:flag=0", kControl,
     concat_from_sequence},
    {"Optional", "input:any? -> optional:any", "type:ints", kControl, optional},
    {"OptionalGetElement", "optional:any -> output:any", "", kControl, optional_element},
    {"OptionalHasElement", "optional:any? -> output:bool", "", kControl, optional_has_element},
};

}  // namespace

std::span<const Row> control_rows() { return kRows; }

}  // namespace bp::ops
