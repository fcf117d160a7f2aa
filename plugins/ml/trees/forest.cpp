// Walks eight rows down one tree, or one row down eight trees, in step and without branches. A
// plain walk mispredicts at most levels; this one is bound by its loads, on any processor.
#include "ml/trees/forest.hpp"

#include "ml/base/rows.hpp"
#include "ml/trees/layout.hpp"

namespace ml {
namespace {

/// Trees are taken in runs of about this size, which stay in the first cache for a whole block.
constexpr size_t kRunBytes = size_t{16} << 10U;
/// A block's keys and sums stay in the second cache.
constexpr size_t kBlockBytes = size_t{256} << 10U;
constexpr size_t kMostTiles = 128;
/// Fewer steps than this are over before another thread could help.
constexpr size_t kStepsForThreads = 8000;
/// A tree up to this deep is walked to the bottom, since stopping early would mispredict.
constexpr uint32_t kBlindDepth = 8;
/// Rows are divided among threads if each gets this many tiles.
constexpr size_t kTilesPerWorker = 8;

size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

template <class Real>
class Walker final : public Forest {
 public:
  explicit Walker(const Ensemble& ensemble)
      : layout_(lay_out<Real>(ensemble)),
        targets_(ensemble.targets),
        aggregate_(ensemble.aggregate),
        tile_keys_((layout_.columns.size() + 1) * kLanes),
        tile_sums_(targets_ * kLanes) {
    for (const Tree& tree : layout_.trees) {
      steps_per_row_ += tree.depth + 1;
      one_sum_ = one_sum_ && tree.target == 0;
    }
  }

  Tasks divide(bp::Call& call) const override {
    const bp::Value x = call.input(0);
    if (static_cast<size_t>(x.dim(-1)) < layout_.features) {
      bp::invalid("its trees read feature " + std::to_string(layout_.features - 1) +
                  ", and the input has only " + std::to_string(x.dim(-1)));
    }
    Tasks tasks;
    tasks.rows = row_count(x);
    const size_t tiles = std::max<size_t>(ceil_div(tasks.rows, kLanes), 1);
    const size_t tile_bytes = (tile_keys_ * sizeof(Key)) + (tile_sums_ * sizeof(double));
    const size_t most = std::clamp<size_t>(kBlockBytes / tile_bytes, 1, kMostTiles);
    const size_t workers = call.host().workers();
    size_t blocks = ceil_div(tiles, most);
    if (tasks.rows >= ceil_div(kStepsForThreads, steps_per_row_)) {
      const size_t parts = std::min(workers, layout_.trees.size() / kLanes);
      if (blocks == 1 && tiles < workers * kTilesPerWorker && parts >= std::min(workers, tiles)) {
        tasks.parts = parts;
      } else {
        blocks = std::min(ceil_div(blocks, workers) * workers, tiles);
      }
    }
    const size_t block_tiles = ceil_div(tiles, blocks);
    constexpr size_t kApart = 128;
    tasks.block = block_tiles * kLanes;
    tasks.slot_bytes =
        ceil_div((block_tiles * tile_bytes) + (targets_ * sizeof(double)), kApart) * kApart;
    tasks.start = call.reserve_scratch(tasks.slot_bytes * (blocks > 1 ? workers : tasks.parts));
    return tasks;
  }

  void score(const bp::Call& call, const Tasks& tasks, const Finish& finish) const override {
    const bp::Value x = call.input(0);
    const size_t trees = layout_.trees.size();
    const auto slot = [&](size_t index) {
      auto* sums = call.scratch<double>(tasks.start + (index * tasks.slot_bytes));
      double* row = sums + (tasks.block * targets_);
      return Slot{sums, row, static_cast<Key*>(static_cast<void*>(row + targets_))};
    };
    const auto whole_block = [&](size_t block, size_t worker) {
      const size_t first = block * tasks.block;
      const size_t rows = std::min(tasks.block, tasks.rows - first);
      walk(x, first, rows, 0, trees, slot(worker));
      conclude(slot(worker), first, rows, finish);
    };
    if (tasks.rows > tasks.block) {
      return call.parallel_for(ceil_div(tasks.rows, tasks.block), whole_block);
    }
    if (tasks.parts == 1) return whole_block(0, 0);
    call.parallel_for(tasks.parts, [&](size_t part, size_t /*worker*/) {
      walk(x, 0, tasks.rows, trees * part / tasks.parts, trees * (part + 1) / tasks.parts,
           slot(part));
    });
    double* sums = slot(0).sums;
    for (size_t part = 1; part < tasks.parts; ++part) {
      const double* more = slot(part).sums;
      for (size_t i = 0; i < tasks.block * targets_; ++i) combine(sums[i], more[i]);
    }
    conclude(slot(0), 0, tasks.rows, finish);
  }

 private:
  using Key = KeyOf<Real>;
  using Step = typename Layout<Real>::Step;
  using Tree = typename Layout<Real>::Tree;

  struct Slot {
    double* sums;  ///< [tile][target][lane]
    double* row;   ///< [target]
    Key* keys;     ///< [tile][column][lane]
  };

  bool is_summed() const {
    return aggregate_ == Aggregate::sum || aggregate_ == Aggregate::average;
  }

  void combine(double& score, double vote) const {
    if (is_summed()) {
      score += vote;
    } else {
      score = aggregate_ == Aggregate::min ? std::fmin(score, vote) : std::fmax(score, vote);
    }
  }

  template <class T>
  void make_keys(const T* x, size_t width, size_t rows, Key* keys) const {
    for (size_t row = 0; row < rows; ++row, x += width) {
      Key* key = keys + (row / kLanes * tile_keys_) + (row % kLanes);
      *key = 0;
      for (const auto& column : layout_.columns) {
        const auto value = static_cast<Real>(x[column.feature]);
        key += kLanes;
        *key = std::isnan(value) ? column.missing : to_key(value);
      }
    }
  }

  /// Takes each lane to its leaf. `kRowStride` is 1 if lanes are rows, and 0 if they are trees.
  template <size_t kRowStride>
  [[gnu::always_inline]] void descend(const Step* (&at)[kLanes], const Key* keys,
                                      uint32_t depth) const {
    const Step* steps = layout_.steps.data();
    const auto step = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const Key key = keys[size_t{at[lane]->column} + (lane * kRowStride)];
        at[lane] = steps + (at[lane]->next + uint32_t{key > at[lane]->threshold});
      }
    };
    const uint32_t blind = std::min(depth, kBlindDepth);
    for (uint32_t level = 0; level < blind; ++level) step();
    for (uint32_t level = blind; level < depth; level += 2) {
      uint32_t columns = 0;
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) columns |= at[lane]->column;
      if (columns == 0) return;
      step();
      step();
    }
  }

  /// `sums` is that of target 0 for the lane.
  [[gnu::always_inline]] void add_leaf(Key leaf, const Tree& tree, double* sums) const {
    if (layout_.starts.empty()) {
      sums[tree.target * kLanes] += std::bit_cast<Real>(leaf);
      return;
    }
    for (uint32_t i = layout_.starts[leaf]; i < layout_.starts[leaf + 1]; ++i) {
      combine(sums[layout_.votes[i].target * kLanes], layout_.votes[i].weight);
    }
  }

  [[gnu::noinline]] void walk_tile(const Key* keys, const Tree* tree, const Tree* end,
                                   double* sums) const {
    for (; tree != end; ++tree) {
      const Step* root = &layout_.steps[tree->root];
      const Step* at[kLanes] = {root, root, root, root, root, root, root, root};
      descend<1>(at, keys, tree->depth);
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane)
        add_leaf(at[lane]->threshold, *tree, sums + lane);
    }
  }

  [[gnu::noinline]] void walk_row(const Key* keys, const Tree* trees, size_t count,
                                  double* sums) const {
    for (size_t first = 0; first < count; first += kLanes) {
      const Step* at[kLanes];
      uint32_t depth = 0;
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const Tree& tree = trees[std::min(first + lane, count - 1)];
        at[lane] = &layout_.steps[tree.root];
        depth = std::max(depth, tree.depth);
      }
      descend<0>(at, keys, depth);
      if (one_sum_ && first + kLanes <= count) {
        // Through memory, each addition would wait for the last one's store.
        double sum = *sums;
#pragma GCC unroll 8
        for (const Step* leaf : at) sum += std::bit_cast<Real>(leaf->threshold);
        *sums = sum;
        continue;
      }
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) {
        if (first + lane < count) add_leaf(at[lane]->threshold, trees[first + lane], sums);
      }
    }
  }

  /// Scores some rows with the trees [first, last).
  void walk(bp::Value x, size_t first_row, size_t rows, size_t first, size_t last,
            const Slot& slot) const {
    const size_t width = x.dim(-1);
    with_elements(x, [&](const auto* elements) {
      make_keys(elements + (first_row * width), width, rows, slot.keys);
    });
    const double none = is_summed() ? (layout_.dense ? 0.0 : -0.0) : NAN;
    std::fill_n(slot.sums, ceil_div(rows, kLanes) * tile_sums_, none);
    const Tree* trees = layout_.trees.data();
    const size_t tiles = rows / kLanes;
    for (size_t start = first, end = first; tiles > 0 && start < last; start = end) {
      const size_t from = start == 0 ? 0 : trees[start - 1].root;
      for (++end; end < last && (trees[end].root - from) * sizeof(Step) <= kRunBytes;) ++end;
      for (size_t tile = 0; tile < tiles; ++tile) {
        walk_tile(slot.keys + (tile * tile_keys_), trees + start, trees + end,
                  slot.sums + (tile * tile_sums_));
      }
    }
    for (size_t lane = 0; lane < rows % kLanes; ++lane) {
      walk_row(slot.keys + (tiles * tile_keys_) + lane, trees + first, last - first,
               slot.sums + (tiles * tile_sums_) + lane);
    }
  }

  void conclude(const Slot& slot, size_t first_row, size_t rows, const Finish& finish) const {
    for (size_t row = 0; row < rows; ++row) {
      const double* sums = slot.sums + (row / kLanes * tile_sums_) + (row % kLanes);
      for (size_t target = 0; target < targets_; ++target) {
        double score = sums[target * kLanes];
        if (aggregate_ == Aggregate::average) score /= static_cast<double>(layout_.trees.size());
        slot.row[target] = !is_summed() && std::isnan(score) ? -0.0 : score;
      }
      finish(first_row + row, slot.row);
    }
  }

  Layout<Real> layout_;
  size_t targets_;
  Aggregate aggregate_;
  size_t tile_keys_, tile_sums_;
  bool one_sum_ = layout_.starts.empty();  ///< Whether every leaf only adds to target 0.
  size_t steps_per_row_ = 0;               ///< At most.
};

}  // namespace

std::unique_ptr<const Forest> Forest::make(const Ensemble& ensemble, DType input) {
  if (input == DType::f64) return std::make_unique<Walker<double>>(ensemble);
  return std::make_unique<Walker<float>>(ensemble);
}

}  // namespace ml
