// Concat and Split: each row of the whole is a row of every part in turn.
#include "families.hpp"
#include "movement/codes.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kBandRows = 32;
/// Rows of codes up to this long are looked up a band at a time.
constexpr size_t kShortRow = 256;

std::optional<CodedMove> match_coded_parts(const Matcher& matcher, int32_t node) {
  if (matcher.is(node, "Split")) return match_coded_move(matcher, node);
  if (!matcher.is(node, "Concat")) return {};
  return match_coded_move(matcher, node, matcher.node(node).num_inputs());
}

struct Band {
  std::byte* data;
  size_t stride;
};

void recode(const CodeTable& table, Band from, Band to, size_t bytes, size_t rows) {
  if (bytes <= kShortRow && rows <= kBandRows) {
    alignas(kCacheLine) std::byte dense[kBandRows * kShortRow];
    copy_runs(from.data, from.stride, dense, bytes, bytes, rows);
    table.apply(dense, dense, bytes * rows);
    return copy_runs(dense, bytes, to.data, to.stride, bytes, rows);
  }
  for (size_t row = 0; row < rows; ++row) {
    table.apply(from.data + (row * from.stride), to.data + (row * to.stride), bytes);
  }
}

/// One node, or one with its quantisers.
class Parts {
 public:
  struct Plan {
    size_t rows = 0;
    std::vector<size_t> starts = {0};  ///< Of each part in a row, in bytes; then the row's end.
  };

  explicit Parts(bp::Call& call) {
    while (call.node(node_).op() == "DequantizeLinear") ++node_;
    const bp::Node node = call.node(node_);
    joins_ = node.op() == "Concat";
    whole_ = (joins_ ? node.output(0) : node.input(0)).index();
    for (size_t i = 0; i < (joins_ ? node.num_inputs() : node.num_outputs()); ++i) {
      parts_.push_back((joins_ ? node.input(i) : node.output(i)).index());
    }
    if (call.num_nodes() == 1) return;
    const CodedMove move = match_coded_parts(Matcher(call), node_).value();
    whole_ = (joins_ ? move.outputs : move.inputs)[0].value.index();
    for (size_t i = 0; i < parts_.size(); ++i) {
      const Quantized& from = move.inputs[joins_ ? i : 0];
      const Quantized& to = move.outputs[joins_ ? 0 : i];
      parts_[i] = (joins_ ? from : to).value.index();
      tables_.push_back(CodeTable::between(call, from, to));
    }
  }

  Plan specialize(bp::Call& call) const {
    const bp::Node node = call.node(node_);
    const bp::Value all = call.value(whole_);
    const int64_t axis = from_front(node.get_int("axis"), all.rank());
    const size_t cell = elements_in(all, axis + 1) * width_of(all.dtype());
    const size_t count = parts_.size();
    // An output that is left out has no shape to take its size from.
    Shape sizes = joins_ ? Shape() : ints_in(node.input(1));
    sizes.resize(count, ceil_div(all.dim(axis), count));
    Plan plan{elements_in(all, 0, axis)};
    for (size_t i = 0; i < count; ++i) {
      const bp::Value own = call.value(parts_[i]);
      const size_t size = !own ? sizes[i] : own.size() == 0 ? 0 : own.dim(axis);
      plan.starts.push_back(std::min<size_t>(plan.starts[i] + (size * cell), all.dim(axis) * cell));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    // Threads share out the rows, or else the columns.
    const size_t stride = plan.starts.back();
    const bool by_rows = plan.rows >= machine_of(call).workers();
    machine_of(call).parallel_ranges(
        by_rows ? plan.rows : stride, grain_for_bytes(by_rows ? stride : plan.rows),
        [&](size_t begin, size_t end, size_t) {
          if (!by_rows) return copy(call, plan, 0, plan.rows, begin, end);
          for (; begin < end; begin += kBandRows) {
            copy(call, plan, begin, std::min(begin + kBandRows, end), 0, stride);
          }
        });
  }

 private:
  void copy(const bp::Call& call, const Plan& plan, size_t top, size_t bottom, size_t left,
            size_t right) const {
    auto* const all = call.value(whole_).data<std::byte>();
    const size_t stride = plan.starts.back();
    const size_t rows = bottom - top;
    for (size_t i = 0; i + 1 < plan.starts.size(); ++i) {
      const size_t first = std::max(left, plan.starts[i]);
      const size_t last = std::min(right, plan.starts[i + 1]);
      auto* const own = call.value(parts_[i]).data<std::byte>();
      if (first >= last || own == nullptr) continue;
      const size_t width = plan.starts[i + 1] - plan.starts[i];
      const Band in_whole{all + (top * stride) + first, stride};
      const Band in_part{own + (top * width) + first - plan.starts[i], width};
      const auto [from, to] = joins_ ? std::pair(in_part, in_whole) : std::pair(in_whole, in_part);
      if (tables_.empty() || tables_[i].is_identity) {
        copy_runs(from.data, from.stride, to.data, to.stride, last - first, rows);
      } else {
        recode(tables_[i], from, to, last - first, rows);
      }
    }
  }

  int32_t node_ = 0;
  bool joins_;
  int32_t whole_;
  std::vector<int32_t> parts_;
  std::vector<CodeTable> tables_;  ///< For each part, if they are codes.
};

}  // namespace

void declare_parts(bp::Plugin& plugin) {
  plugin.op<Parts>("Concat", kMovable);
  plugin.op<Parts>("Split", kMovable);
}

void group_coded_parts(Matcher& matcher, int32_t node) {
  if (const auto move = match_coded_parts(matcher, node)) matcher.propose<Parts>(move->nodes);
}

}  // namespace backplane::cpu
