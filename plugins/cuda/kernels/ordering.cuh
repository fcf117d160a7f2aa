// Sorting, and what is built on it: TopK, Unique, box suppression and scatters. Every result is the
// same in each run: no two threads write one element, except through atomic_max.
#pragma once

#include "elements.cuh"
#include "ordering_params.hpp"

namespace bp_cuda {

/// An integer with the element's order. NaN is above all else, and the two zeros are equal.
BP_DEVICE int64_t key_of(Source from, int64_t i) {
  if (!is_real(from.type)) return load_integer(from, i);
  const float x = load_real(from, i);
  const int64_t bits = bits_of(fabsf(x));
  return is_nan(x) ? INT64_MAX : x < 0 ? -bits : bits;
}

/// The offset of an element of a line, in a tensor seen as [outer, length, inner].
BP_DEVICE int64_t in_line(int64_t line, int64_t place, int64_t length, int64_t inner) {
  return (((line / inner * length) + place) * inner) + (line % inner);
}

/// How many of 0 to `count` - 1 satisfy `below`, which holds for the first of them only.
template <class Below>
BP_DEVICE int64_t count_leading(int64_t count, const Below& below) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + ((count - low) / 2);
    if (below(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

BP_DEVICE void make_keys(const KeyParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t place = i % p.length;
    const int64_t key = key_of(p.in, in_line(i / p.length, place, p.length, p.inner));
    p.entries[i] = {p.descending ? ~key : key, place};
  });
}

/// A thread moves one entry to its rank, which is the number of entries before it in all the runs.
BP_DEVICE void merge_runs(const MergeParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t at = i % p.length;
    if (at % p.width >= p.keep) return;
    const Entry own = p.from[i];
    const int64_t first = i - (at % (p.width * p.ways));
    const int64_t end = lesser(first + (p.width * p.ways), i - at + p.length);
    int64_t rank = 0;
    BP_NO_UNROLL
    for (int64_t run = first; run < end && rank < p.keep; run += p.width) {
      rank += count_leading(lesser(lesser(p.width, end - run), p.keep), [&](int64_t j) {
        const Entry other = p.from[run + j];
        return other.key < own.key || (other.key == own.key && other.place < own.place);
      });
    }
    if (rank < p.keep) p.to[first + rank] = own;
  });
}

BP_DEVICE void take_top(const TopParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t line = (i / p.inner / p.keep * p.inner) + (i % p.inner);
    const int64_t place = p.sorted[(line * p.length) + (i / p.inner % p.keep)].place;
    if (p.places != nullptr) p.places[i] = place;
    if (p.values != nullptr) {
      move(p.width, p.values, i, p.from, in_line(line, place, p.length, p.inner));
    }
  });
}

BP_DEVICE void select_flags(const SelectParams& p) {
  const int64_t chunks = (p.count + kSelectChunk - 1) / kSelectChunk;
  for_each(chunks + 1, [&](int64_t chunk) {
    int64_t next = p.coordinates == nullptr ? 0 : p.counts[chunk];
    BP_NO_UNROLL
    for (int64_t i = chunk * kSelectChunk; i < lesser((chunk + 1) * kSelectChunk, p.count); ++i) {
      if (load<float>(p.flags, i) == 0) continue;
      int64_t position = i;
      // The bound holds even if an application changes its input between the two passes.
      BP_NO_UNROLL
      for (int axis = p.rank - 1; axis >= 0 && next < p.found; --axis) {
        p.coordinates[(axis * p.found) + next] = position % p.extent[axis];
        position /= p.extent[axis];
      }
      ++next;
    }
    if (p.coordinates == nullptr) p.counts[chunk] = next;
  });
}

struct Box {
  float low[2], high[2];

  BP_DEVICE float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

BP_DEVICE Box box_at(const float* numbers, bool centred) {
  Box box;
  BP_UNROLL
  for (int axis = 0; axis < 2; ++axis) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    box.low[axis] = centred ? a - (b / 2) : lesser(a, b);
    box.high[axis] = centred ? a + (b / 2) : greater(a, b);
  }
  return box;
}

/// Intersection over union.
BP_DEVICE float overlap(const Box& a, const Box& b) {
  float both = 1;
  BP_UNROLL
  for (int axis = 0; axis < 2; ++axis) {
    both *= greater(0.0F, lesser(a.high[axis], b.high[axis]) - greater(a.low[axis], b.low[axis]));
  }
  return both > 0 ? both / (a.area() + b.area() - both) : 0;
}

/// Every thread walks the boxes from the best, and at each that is kept they share the later ones.
/// Between two barriers flags are read up to that box and written after it, so all take one path.
BP_DEVICE void suppress(const SuppressParams& p) {
  const int64_t start = block_index() * p.length;
  const float* boxes = p.boxes + (block_index() / p.classes * p.length * 4);
  const Entry* sorted = p.sorted + start;
  uint8_t* kept = p.kept + start;
  for (int64_t i = thread_index(); i < p.length; i += block_size()) {
    const bool enough = !p.has_least_score || p.scores[start + sorted[i].place] > p.least_score;
    kept[i] = p.most > 0 && enough ? 1 : 0;
  }
  sync_block();
  for (int64_t i = 0, room = p.most; i < p.length && room > 0; ++i) {
    if (kept[i] == 0) continue;
    --room;
    const Box best = box_at(boxes + (4 * sorted[i].place), p.centred);
    for (int64_t j = i + 1 + thread_index(); j < p.length; j += block_size()) {
      if (kept[j] == 0) continue;
      const Box other = box_at(boxes + (4 * sorted[j].place), p.centred);
      if (room == 0 || overlap(other, best) > p.overlap) kept[j] = 0;
    }
    sync_block();
  }
}

BP_DEVICE void list_survivors(const SurvivorParams& p) {
  for_each(p.found, [&](int64_t i) {
    const int64_t line = p.positions[i] / p.length;
    p.triples[3 * i] = line / p.classes;
    p.triples[(3 * i) + 1] = line % p.classes;
    p.triples[(3 * i) + 2] = p.sorted[p.positions[i]].place;
  });
}

BP_DEVICE void unique(const UniqueParams& p) {
  for_each(p.count, [&](int64_t i) {
    const Entry own = p.sorted[i];
    if (p.starts == nullptr) {
      p.flags[i] = i == 0 || p.sorted[i - 1].key != own.key ? 1 : 0;
      return;
    }
    const int64_t group = count_leading(p.found, [&](int64_t j) { return p.starts[j] <= i; }) - 1;
    if (p.inverse != nullptr) p.inverse[own.place] = group;
    if (p.flags[i] == 0) return;
    if (p.values != nullptr) move(p.width, p.values, group, p.from, own.place);
    if (p.firsts != nullptr) p.firsts[group] = own.place;
    if (p.sizes != nullptr) {
      p.sizes[group] = (group + 1 < p.found ? p.starts[group + 1] : p.count) - i;
    }
  });
}

BP_DEVICE void find_targets(const TargetParams& p) {
  for_each(p.walk.count, [&](int64_t i) {
    int64_t offset[2];
    locate(p.walk, i, offset);
    const bool inside =
        follow_indices(p.indices, offset[1], p.depth, p.extent, p.stride, offset[0]);
    p.targets[i] = {inside ? offset[0] : -1, i};
    if (!inside) *p.fault = Fault::index;
    if (inside && p.owners != nullptr) atomic_max(p.owners + offset[0], static_cast<int32_t>(i));
  });
}

/// Takes in, in their order, all the updates of the slice whose first update is `first`.
template <class T>
BP_DEVICE void combine_updates(const ScatterParams& p, int64_t first, int64_t column) {
  const int64_t key = p.targets[first].key;
  const int64_t at = (key * p.slice) + column;
  T value = load<T>({p.out.data, p.out.type}, at);
  Total<T> sum{value};
  int64_t next = first;
  BP_NO_UNROLL
  for (; next < p.count && p.targets[next].key == key; ++next) {
    const T update = load<T>(p.updates, (p.targets[next].place * p.slice) + column);
    switch (p.mode) {
      case ScatterMode::mul: value = times(value, update); break;
      case ScatterMode::max: value = maximum(value, update); break;
      case ScatterMode::min: value = minimum(value, update); break;
      default: sum.add(update); value = sum.value;
    }
  }
  store(p.out, at, p.mode == ScatterMode::mean ? value / static_cast<T>(next - first + 1) : value);
}

/// A thread takes one element of one update.
BP_DEVICE void scatter(const ScatterParams& p) {
  for_each(p.count * p.slice, [&](int64_t i) {
    const int64_t update = i / p.slice;
    const int64_t column = i - (update * p.slice);
    const int64_t key = p.targets[update].key;
    if (key < 0) return;
    if (p.mode == ScatterMode::replace) {
      if (p.owners[key] != update) return;
      move(p.width, p.out.data, (key * p.slice) + column, p.updates.data, i);
    } else if (update > 0 && p.targets[update - 1].key == key) {
      // The thread of the slice's first update takes this one too.
    } else if (is_real(p.out.type)) {
      combine_updates<float>(p, update, column);
    } else {
      combine_updates<int64_t>(p, update, column);
    }
  });
}

}  // namespace bp_cuda
