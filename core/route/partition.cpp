// The device's nodes are put in a line, and each device in turn takes a stretch of it: a stage.
// A device passes over what it could not hold even alone, and what is left goes to the host.
//
// A few ways of doing that are tried, and the one that leaves the least to the host wins, or else
// the one with the fewest stages. Then each stage's end moves to where few bytes cross, near the
// place that leaves all the devices the same share free. Every trial takes linear time.
#include "route/partition.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"
#include "output/text.hpp"
#include "route/budget.hpp"

namespace bp {
namespace {

/// An arena is at least this much larger than what is in it at once.
constexpr double kArenaSlack = 1.07;
/// A cache that crossed a cut would do so at every step, however long it had grown.
constexpr double kCacheCost = 16;
/// The cost of a cut inside a layer, over that of an equal one between two.
constexpr double kInsideLayerCost = 1.25;
/// What a cut's cost grows by, for a distance of a whole stage from the best place.
constexpr double kDistanceCost = 2;
/// When the host gets layers, a device keeps at least this share of what it could hold.
constexpr double kLeastFill = 0.75;
constexpr int kHeadroomSteps = 7;
constexpr uint64_t kGrowthShare = 16;

/// The tasks that move together: one, or those of a claim.
struct Unit {
  std::vector<int32_t> tasks;
  std::vector<int32_t> weights;
  uint64_t bytes = 0;  ///< Of those.
  uint64_t held = 0;
  uint64_t live = 0;
  int32_t matrix = -1;  ///< The weight that makes it the heart of a layer, if one does.
  bool table = false;   ///< It only looks rows up, so it gains little from a device.
  bool attends = false;
};

/// One of the devices that share the work.
struct Holder {
  int target;
  const Room* room;
  Budget budget;
  uint64_t taken = 0;  ///< By the work that it has already, but for the arena.
  uint64_t arena = 0;

  uint64_t need() const { return taken + std::max(arena, budget.reserve); }
};

struct Work {
  const Footprint& footprint;
  std::vector<Unit> units;
  std::vector<Holder> holders;
  bool weighs;        ///< The option `weigh`.
  bool alike = true;  ///< The holders are all of one plugin.
};

/// An order of the units, and the cost of a cut before each place in it.
struct Line {
  std::vector<int32_t> units;
  std::vector<double> costs;
};

std::vector<double> crossing_bytes(const Work& work, std::span<const int32_t> order) {
  std::vector<int32_t> place_of(work.footprint.tasks.size(), -1);
  for (int32_t place = 0; place < std::ssize(order); ++place) {
    for (const int32_t task : work.units[order[place]].tasks) place_of[task] = place;
  }
  std::vector<double> bytes(order.size() + 1);
  for (const Footprint::Flow& flow : work.footprint.flows) {
    int32_t first = INT32_MAX;
    int32_t last = -1;
    const auto touch = [&](int32_t task) {
      if (task < 0 || place_of[task] < 0) return;
      first = std::min(first, place_of[task]);
      last = std::max(last, place_of[task]);
    };
    touch(flow.producer);
    for (const Footprint::Read& read : flow.reads) touch(read.task);
    if (last <= first) continue;
    const bool cached = flow.source >= 0 && work.footprint.flows[flow.source].past;
    const double size = static_cast<double>(flow.typical + 1) * (cached ? kCacheCost : 1);
    bytes[first + 1] += size;
    bytes[last + 1] -= size;
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

/// With `gathered`, a layer that shares its matrix with an earlier one goes beside that, so that
/// the matrix is on one device: tied weights, or the two branches of an If.
Line make_line(const Work& work, bool gathered) {
  Line line{std::vector<int32_t>(work.units.size()), {}};
  std::iota(line.units.begin(), line.units.end(), 0);
  if (gathered) {
    std::vector<int32_t> first_reader(work.footprint.weights.size(), -1);
    std::vector<int32_t> seats;
    int32_t seat = -1;  // Negative while units keep their own places.
    for (const int32_t u : line.units) {
      if (const int32_t matrix = work.units[u].matrix; matrix >= 0) {
        seat = first_reader[matrix];
        if (seat < 0) first_reader[matrix] = u;
      }
      seats.push_back(seat < 0 ? u : seat);
    }
    std::ranges::stable_sort(line.units, {}, [&](int32_t u) { return seats[u]; });
  }
  line.costs = crossing_bytes(work, line.units);
  // A transformer's layer starts at the nearest cheap cut before its attention.
  double least = 0;
  bool is_transformer = false;
  for (size_t place = line.units.size(); place-- > 0;) {
    double& cost = line.costs[place];
    if (work.units[line.units[place]].attends) {
      is_transformer = true;
      least = INFINITY;
    }
    const bool starts_layer = cost < least;
    if (starts_layer) least = cost;
    if (is_transformer && !starts_layer) cost *= kInsideLayerCost;
  }
  return line;
}

struct Stage {
  size_t holder;
  std::vector<size_t> places;
};

struct Outcome {
  /// Stage i is on the holder i modulo their number: a second lap uses what the first left free.
  std::vector<Stage> stages;
  bool spills = false;  ///< The host gets a unit that some device could have held alone.
  /// The weights of layers on the host, those of tables, and the stages that are not empty.
  std::tuple<uint64_t, uint64_t, size_t> cost;
};

/// One way of filling the devices.
class Filler {
 public:
  struct Policy {
    bool tables_leave = false;
    std::optional<size_t> only;  ///< Use just this holder.
  };

  Filler(const Work& work, const Line& line, const Policy& policy) : work_(&work), line_(&line) {
    for (size_t h = 0; h < work.holders.size(); ++h) {
      std::vector<bool>& passed = passed_.emplace_back();
      for (const int32_t u : line.units) {
        const Unit& unit = work.units[u];
        passed.push_back(policy.only.value_or(h) != h || (policy.tables_leave && unit.table) ||
                         is_too_large(unit, work.holders[h]) || resides_later(unit, h));
      }
      if (work.weighs) widen_gaps(passed);
    }
    base_ = fill(0, {});
  }

  /// With every device as full as it may be.
  const Outcome& base() const { return base_; }

  Outcome with_cheap_cuts() const {
    std::vector<size_t> lengths;
    Outcome outcome = base_;
    for (size_t s = 0; s < outcome.stages.size(); ++s) {
      const std::vector<size_t> places = outcome.stages[s].places;
      lengths.push_back(places.empty() ? 0 : best_length(places, lengths));
      if (lengths.back() == places.size()) continue;
      Outcome shorter = fill(0, lengths);
      if (base_.spills || shorter.cost <= base_.cost) {
        outcome = std::move(shorter);
      } else {
        lengths.back() = places.size();
      }
    }
    return outcome;
  }

  bool is_too_large(const Unit& unit, Holder holder) const {
    holder.taken += unit.held;
    holder.arena = std::max(holder.arena, unit.live);
    for (const int32_t w : unit.weights)
      holder.taken += work_->footprint.weights[w].cost(*holder.room);
    return holder.need() > holder.budget.bytes;
  }

 private:
  const Unit& at(size_t place) const { return work_->units[line_->units[place]]; }

  /// A further plan of a program leaves the weights where the first has put them.
  bool resides_later(const Unit& unit, size_t holder) const {
    if (unit.matrix < 0) return false;
    const auto has_it = [&](const Holder& other) {
      return other.room->resident.contains(work_->footprint.weights[unit.matrix].id);
    };
    return !has_it(work_->holders[holder]) &&
           std::ranges::any_of(std::span(work_->holders).subspan(holder + 1), has_it);
  }

  /// The light work between two layers that a device passes over, or after the last, goes too.
  void widen_gaps(std::vector<bool>& passed) const {
    size_t gap = SIZE_MAX;
    for (size_t place = 0; place <= passed.size(); ++place) {
      const bool end = place == passed.size();
      if (!end && at(place).matrix < 0) continue;
      const bool goes = end || passed[place];
      for (size_t between = gap; goes && between < place; ++between) passed[between] = true;
      gap = goes ? place : SIZE_MAX;
    }
  }

  /// The first stages have at most these `lengths`, and the others leave `headroom` of their
  /// budgets free.
  Outcome fill(double headroom, std::span<const size_t> lengths) const {
    Outcome outcome;
    std::vector<Holder> holders = work_->holders;
    std::vector<size_t> left(line_->units.size());
    std::iota(left.begin(), left.end(), 0);
    std::vector<size_t> counted_in(work_->footprint.weights.size(), SIZE_MAX);
    for (size_t s = 0; s < 2 * holders.size() && !left.empty(); ++s) {
      const size_t h = s % holders.size();
      Holder grown = holders[h];
      const bool settled = s < lengths.size();
      const double room = static_cast<double>(grown.budget.bytes) * (settled ? 1 : 1 - headroom);
      std::vector<size_t> places;
      bool full = false;
      bool has_layer = false;
      for (const size_t place : left) {
        if (passed_[h][place]) continue;
        if (settled && places.size() == lengths[s]) break;
        Holder next = grown;
        add(at(place), s, next, counted_in);
        full = static_cast<double>(next.need()) > room;
        if (full) break;
        grown = next;
        places.push_back(place);
        has_layer = has_layer || at(place).matrix >= 0;
      }
      // A stage costs transfers, so one that only fills a corner is not worth having.
      const bool is_corner = s >= holders.size()
                                 ? static_cast<double>(grown.taken - holders[h].taken) < room / 3
                                 : !has_layer && grown.taken - holders[h].taken < grown.arena;
      if (full && is_corner) places.clear();
      if (!places.empty()) holders[h] = grown;
      std::vector<size_t> rest;
      std::ranges::set_difference(left, places, std::back_inserter(rest));
      left = std::move(rest);
      outcome.stages.push_back({h, std::move(places)});
    }
    judge(left, outcome);
    return outcome;
  }

  void add(const Unit& unit, size_t stage, Holder& holder, std::span<size_t> counted_in) const {
    holder.taken += unit.held;
    holder.arena = std::max(holder.arena, unit.live);
    for (const int32_t w : unit.weights) {
      if (std::exchange(counted_in[w], stage) != stage)
        holder.taken += work_->footprint.weights[w].cost(*holder.room);
    }
  }

  void judge(std::span<const size_t> left, Outcome& outcome) const {
    auto& [layers, tables, stages] = outcome.cost;
    for (const size_t place : left) {
      (at(place).table ? tables : layers) += at(place).bytes + 1;
      const auto passes = [&](const std::vector<bool>& passed) { return passed[place]; };
      outcome.spills = outcome.spills || !std::ranges::all_of(passed_, passes);
    }
    for (const Stage& stage : outcome.stages) stages += stage.places.empty() ? 0 : 1;
  }

  /// The next stage's length when it and the later ones leave as much free as they can.
  size_t balanced_length(std::span<const size_t> lengths, size_t longest) const {
    // Devices of several kinds are listed by preference, so the first keeps most of its share.
    double high = work_->alike ? 0.5 : 0.25;
    double low = 0;
    size_t length = longest;
    for (int step = 0; step < kHeadroomSteps; ++step) {
      const double middle = (low + high) / 2;
      const Outcome outcome = fill(middle, lengths);
      const bool fits = outcome.cost <= base_.cost;
      (fits ? low : high) = middle;
      if (fits) length = std::min(longest, outcome.stages[lengths.size()].places.size());
    }
    return length;
  }

  /// The next stage's least length with which the later ones can still hold the rest.
  size_t least_length(std::vector<size_t> lengths, size_t longest) const {
    size_t low = 1;
    lengths.push_back(0);
    while (low < longest) {
      lengths.back() = (low + longest) / 2;
      if (fill(0, lengths).cost <= base_.cost) {
        longest = lengths.back();
      } else {
        low = lengths.back() + 1;
      }
    }
    return low;
  }

  /// How many of the places that the next stage could take it does.
  size_t best_length(std::span<const size_t> places, const std::vector<size_t>& lengths) const {
    std::vector<double> sizes{0};
    for (const size_t place : places)
      sizes.push_back(sizes.back() + static_cast<double>(at(place).bytes + at(place).held + 1));
    size_t target = places.size();
    size_t least = std::ranges::lower_bound(sizes, kLeastFill * sizes.back()) - sizes.begin();
    if (!base_.spills) {
      target = balanced_length(lengths, places.size());
      least = least_length(lengths, places.size());
    }
    const auto score = [&](size_t length) {
      const size_t cut = length < places.size() ? places[length] : places.back() + 1;
      return (line_->costs[cut] + 1) *
             (1 + (kDistanceCost * std::abs(sizes[length] - sizes[target]) / sizes.back()));
    };
    size_t best = places.size();
    for (size_t length = best; length-- > least;) {
      if (score(length) < score(best)) best = length;
    }
    return best;
  }

  const Work* work_;
  const Line* line_;
  std::vector<std::vector<bool>> passed_;  ///< By holder and place.
  Outcome base_;
};

/// Where the ladder put a task. It would go back there if it were ruled out only where it is now.
int first_choice(const Footprint::Task& task) {
  return task.placement->held_from >= 0 ? task.placement->held_from : task.placement->target;
}

/// Returns whether that is news.
bool rule_out(Plan& plan, const Node& node, int target, const std::string& reason) {
  // The planner's own casts follow the nodes that they serve.
  if (node.op == "Cast" && node.origins.empty()) return false;
  if (target == 0) plan.crowded_out.insert(node.name);
  return plan.refusals.reasons.try_emplace({plan.targets[target].name, node.name}, reason).second;
}

/// A cut can bring new nodes, as when the host wants another layout, and the ladder gives those to
/// the first device. They belong with what reads them, or else with what they read.
bool move_new_nodes(Plan& plan, const Footprint& footprint, const std::set<std::string>& known) {
  std::vector<int32_t> readers(footprint.tasks.size(), -1);
  std::vector<int> homes(footprint.tasks.size(), 0);
  for (const Footprint::Flow& flow : footprint.flows) {
    if (flow.producer < 0 || flow.reads.empty()) continue;
    readers[flow.producer] = flow.reads[0].task;
    for (const Footprint::Read& read : flow.reads)
      homes[read.task] = footprint.tasks[flow.producer].placement->target;
  }
  bool moved = false;
  for (size_t t = footprint.tasks.size(); t-- > 0;) {
    const Footprint::Task& task = footprint.tasks[t];
    const int target = task.placement->target;
    if (readers[t] >= 0) homes[t] = homes[readers[t]];
    if (known.contains(task.node->name) || task.placement->pinned) {
      homes[t] = target;
      continue;
    }
    const int end = std::min(homes[t], static_cast<int>(plan.listed) - 1);
    for (int other = first_choice(task); other < end && !plan.targets[other].host_memory();
         ++other) {
      const std::string reason =
          concat("the layer that it serves is not on ", plan.targets[other].name);
      moved = rule_out(plan, *task.node, other, reason) || moved;
    }
  }
  return moved;
}

class Partitioner {
 public:
  Partitioner(Plan& plan, const Footprint& footprint, int target, MemoryUse use)
      : plan_(plan),
        target_(target),
        use_(std::move(use)),
        work_{footprint, {}, {}, option_flag(plan.options, "weigh", true)} {}

  bool run() {
    Holder first{target_, &room_of(plan_, target_), budget_of(plan_, target_, use_)};
    find_units(first);
    work_.holders.push_back(first);
    if (!work_.units.empty()) {
      add_later_holders();
      share_out();
    }
    if (!plan_.run_shapes && pinned_weights_ > first.budget.bytes) refuse_pinned(first);
    if (moved_ && plan_.memory_note.empty()) {
      plan_.memory_note = concat(plan_.run_shapes ? "this run" : "the model", " needs ",
                                 use_.values_known ? "" : "over ", byte_size(use_.need()),
                                 use_.need() > first.budget.bytes ? ", which does not fit in "
                                                                  : ", which leaves too little of ",
                                 describe_budget(plan_, target_, first.budget));
    }
    return moved_;
  }

 private:
  const Footprint::Task& task(int32_t index) const { return work_.footprint.tasks[index]; }
  const Footprint::Weight& weight(int32_t index) const { return work_.footprint.weights[index]; }

  /// What is pinned to the device stays, and counts as taken.
  void find_units(Holder& holder) {
    std::vector<int32_t> own;
    uint64_t peak = 1;
    for (int32_t t = 0; t < std::ssize(work_.footprint.tasks); ++t) {
      if (task(t).placement->target != target_) continue;
      own.push_back(t);
      peak = std::max(peak, use_.live_at[t]);
    }
    const double slack =
        std::max(kArenaSlack, static_cast<double>(use_.arena) / static_cast<double>(peak));
    std::set<int32_t> pinned;
    for (const int32_t t : own) {
      const Placement& placement = *task(t).placement;
      const auto live =
          static_cast<uint64_t>(std::ceil(slack * static_cast<double>(use_.live_at[t])));
      if (placement.pinned) {
        pinned.insert(task(t).weights.begin(), task(t).weights.end());
        holder.taken += use_.held_by[t];
        holder.arena = std::max(holder.arena, live);
        continue;
      }
      const bool joins = placement.claim >= 0 && !work_.units.empty() &&
                         task(work_.units.back().tasks[0]).placement->claim == placement.claim;
      add_task(joins ? work_.units.back() : work_.units.emplace_back(), t, live, holder);
    }
    for (const int32_t w : pinned) pinned_weights_ += weight(w).cost(*holder.room);
    holder.taken += pinned_weights_;
  }

  void add_task(Unit& unit, int32_t t, uint64_t live, const Holder& holder) const {
    const Node& node = *task(t).node;
    const bool attends =
        is_one_of(node.op, {"Attention", "GroupQueryAttention", "LinearAttention", "Softmax"});
    const bool multiplies = node.def != nullptr && node.def->is(kHeavy) && !attends;
    const bool looks_up = is_one_of(node.op, {"Gather", "GatherBlockQuantized"});
    unit.tasks.push_back(t);
    unit.held += use_.held_by[t];
    unit.live = std::max(unit.live, live);
    unit.attends = unit.attends || attends;
    for (const int32_t w : task(t).weights) {
      unit.weights.push_back(w);
      unit.bytes += weight(w).bytes;
      // Small tables, such as rotary angles, are better copied to each device that reads them.
      const bool counts = multiplies || weight(w).bytes > holder.budget.bytes / 8;
      if (!counts || (unit.matrix >= 0 && weight(w).bytes <= weight(unit.matrix).bytes)) continue;
      unit.matrix = w;
      unit.table = looks_up;
    }
  }

  /// The devices of the list up to the first that uses host memory, if they can take the work.
  void add_later_holders() {
    const Unit& largest = *std::ranges::max_element(
        work_.units, {}, [](const Unit& unit) { return std::pair(!unit.table, unit.bytes); });
    const Target& first = plan_.targets[target_];
    for (int t = target_ + 1; std::cmp_less(t, plan_.listed); ++t) {
      const Target& device = plan_.targets[t];
      if (device.host_memory()) return;
      const bool alike = device.declarations == first.declarations;
      const auto runs = [&](int32_t index) {
        const std::string& op = task(index).node->op;
        return device.declarations->ops.contains(op) || device.declarations->quantized.contains(op);
      };
      if (!alike && std::ranges::none_of(largest.tasks, runs)) continue;
      const Room& room = room_of(plan_, t);
      const MemoryUse has = work_.footprint.on(t, room);
      work_.holders.push_back(
          {t, &room, budget_of(plan_, t, use_), has.new_weights + has.held, has.arena});
      work_.alike = work_.alike && alike;
    }
  }

  std::pair<Filler, const Line*> best_filler(std::span<const Line> lines) const {
    std::vector<Filler::Policy> policies{{false, {}}, {true, {}}};
    // A model that fits on a later device of the same kind is not cut.
    for (size_t h = 1; work_.alike && h < work_.holders.size(); ++h) {
      if (work_.holders[h].budget.bytes > work_.holders[0].budget.bytes)
        policies.push_back({false, h});
    }
    std::optional<std::pair<Filler, const Line*>> best;
    for (const Line& line : lines) {
      for (const Filler::Policy& policy : policies) {
        Filler filler(work_, line, policy);
        if (!best || filler.base().cost < best->first.base().cost)
          best.emplace(std::move(filler), &line);
      }
    }
    return std::move(best).value();
  }

  void share_out() {
    const std::vector<Line> lines{make_line(work_, false), make_line(work_, true)};
    auto best = best_filler(lines);
    if (best.first.base().spills && plan_.run_shapes) {
      // The devices will be full, and the next run may well be larger than this one.
      for (Holder& holder : work_.holders) holder.taken += holder.budget.bytes / kGrowthShare;
      best = best_filler(lines);
    }
    const auto& [filler, line] = best;
    std::vector<size_t> homes(line->units.size(), work_.holders.size());
    for (const Stage& stage : filler.with_cheap_cuts().stages) {
      for (const size_t place : stage.places) homes[place] = stage.holder;
    }
    for (size_t h = 0; h < work_.holders.size(); ++h) {
      const Holder& holder = work_.holders[h];
      const std::string where = describe_budget(plan_, holder.target, holder.budget);
      for (size_t place = 0; place < homes.size(); ++place) {
        if (homes[place] <= h) continue;
        const Unit& unit = work_.units[line->units[place]];
        const std::string reason = concat(
            filler.is_too_large(unit, holder) ? what_is_large(unit) : "it and the other layers",
            " do not fit in ", where);
        for (const int32_t t : unit.tasks) refuse(t, holder.target, reason);
      }
    }
  }

  static std::string what_is_large(const Unit& unit) {
    const uint64_t values = unit.live + unit.held;
    return unit.bytes >= values ? concat("its weights (", byte_size(unit.bytes), ")")
                                : concat("its values (", byte_size(values), ")");
  }

  void refuse_pinned(const Holder& holder) {
    const std::string reason =
        concat("the pinned weights (", byte_size(pinned_weights_), ") do not fit in ",
               describe_budget(plan_, target_, holder.budget));
    for (int32_t t = 0; t < std::ssize(work_.footprint.tasks); ++t) {
      const Placement& placement = *task(t).placement;
      if (placement.pinned && placement.target == target_ && !task(t).weights.empty())
        refuse(t, target_, reason);
    }
  }

  void refuse(int32_t t, int target, const std::string& reason) {
    moved_ = rule_out(plan_, *task(t).node, target, reason) || moved_;
    for (int earlier = first_choice(task(t)); target == target_ && earlier < target; ++earlier)
      rule_out(plan_, *task(t).node, earlier, reason);
  }

  Plan& plan_;
  int target_;
  MemoryUse use_;
  Work work_;
  uint64_t pinned_weights_ = 0;
  bool moved_ = false;
};

}  // namespace

bool partition(Plan& plan, std::set<std::string>& known) {
  const Footprint footprint(plan, plan.run_shapes);
  const bool moved = !known.empty() && move_new_nodes(plan, footprint, known);
  std::set<int> used;
  for (const Footprint::Task& task : footprint.tasks) {
    used.insert(task.placement->target);
    known.insert(task.node->name);
  }
  if (moved) return true;
  for (const int target : used) {
    if (plan.targets[target].host_memory()) continue;
    MemoryUse use = footprint.on(target, room_of(plan, target));
    if (budget_of(plan, target, use).excess(use) == 0) continue;
    if (Partitioner(plan, footprint, target, std::move(use)).run()) return true;
  }
  return false;
}

}  // namespace bp
