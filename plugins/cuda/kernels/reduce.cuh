// Reductions and running sums. In a reduction `parts` threads, a power of two, share an output, and
// a block has kBlock / parts outputs. Those threads are adjacent if the reduced elements are.
#pragma once

#include "elements.cuh"

namespace bp_cuda {

/// A reduction of some of an output's elements. `index` is negative when there were none.
template <class T>
struct Partial {
  T value;
  int64_t index;
};

template <class T>
struct Partials {
  Partial<T> of[kBlock];
};

/// Whether `b` wins over `a` in an ArgMax or ArgMin. A NaN wins over any number.
template <class T>
BP_DEVICE bool wins(const ReduceParams& p, Partial<T> b, Partial<T> a) {
  if (is_nan(a.value) != is_nan(b.value)) return is_nan(b.value);
  if (is_nan(a.value) || a.value == b.value) return (b.index > a.index) == p.last_index;
  return (b.value > a.value) == (p.op == ReduceOp::arg_max);
}

/// log(exp(a) + exp(b))
BP_DEVICE float add_exponents(float a, float b) {
  const float top = maximum(a, b);
  return fabsf(top) < INFINITY ? top + log1pf(expf(-fabsf(a - b))) : top;
}

template <class T>
BP_DEVICE T combine(ReduceOp op, T a, T b) {
  if constexpr (sizeof(T) == sizeof(float)) {
    if (op == ReduceOp::log_sum_exp) return add_exponents(a, b);
  }
  switch (op) {
    case ReduceOp::max: return maximum(a, b);
    case ReduceOp::min: return minimum(a, b);
    case ReduceOp::prod: return times(a, b);
    default: return plus(a, b);
  }
}

template <class T>
BP_DEVICE Partial<T> merge(const ReduceParams& p, Partial<T> a, Partial<T> b) {
  if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
  if (p.op == ReduceOp::arg_max || p.op == ReduceOp::arg_min) return wins(p, b, a) ? b : a;
  return {combine(p.op, a.value, b.value), 0};
}

BP_DEVICE bool is_sum(ReduceOp op) {
  return op != ReduceOp::max && op != ReduceOp::min && op != ReduceOp::prod &&
         op != ReduceOp::log_sum_exp && op != ReduceOp::arg_max && op != ReduceOp::arg_min;
}

template <class T>
BP_DEVICE T term(ReduceOp op, T x) {
  if (op == ReduceOp::l1) return x < 0 ? times(x, T{-1}) : x;
  return op == ReduceOp::l2 || op == ReduceOp::sum_square ? times(x, x) : x;
}

BP_DEVICE float conclude(const ReduceParams& p, Partial<float> total) {
  const bool empty = total.index < 0;
  switch (p.op) {
    case ReduceOp::mean: return total.value / static_cast<float>(p.reduced.count);
    case ReduceOp::l2: return sqrtf(total.value);
    case ReduceOp::log_sum: return logf(total.value);
    case ReduceOp::log_sum_exp:
    case ReduceOp::max: return empty ? -INFINITY : total.value;
    case ReduceOp::min: return empty ? INFINITY : total.value;
    case ReduceOp::prod: return empty ? 1.0F : total.value;
    default: return total.value;
  }
}

BP_DEVICE int64_t conclude(const ReduceParams& p, Partial<int64_t> total) {
  if (total.index >= 0) return total.value;
  const bp_dtype type = p.out.type;
  const int64_t highest = type == BP_I64   ? INT64_MAX
                          : type == BP_I32 ? INT32_MAX
                          : type == BP_I8  ? INT8_MAX
                                           : UINT8_MAX;
  if (p.op == ReduceOp::min) return highest;
  if (p.op == ReduceOp::max) return type == BP_BOOL || type == BP_U8 ? 0 : -highest - 1;
  return p.op == ReduceOp::prod ? 1 : 0;
}

template <class T>
BP_DEVICE void reduce(const ReduceParams& p) {
  const int thread = thread_index();
  const int outputs = kBlock / p.parts;
  const int part = p.adjacent_parts ? thread % p.parts : thread / outputs;
  const int slot = p.adjacent_parts ? thread / p.parts : thread % outputs;
  const int64_t output = (block_index() * outputs) + slot;

  Partial<T> total{0, -1};
  if (output < p.kept.count) {
    int64_t base[1];
    locate(p.kept, output, base);
    const bool sums = is_sum(p.op);
    Total<T> sum;
    for (int64_t i = part; i < p.reduced.count; i += p.parts) {
      int64_t offset[1];
      locate(p.reduced, i, offset);
      const T next = term(p.op, load<T>(p.in, base[0] + offset[0]));
      if (sums) sum.add(next);
      total = sums ? Partial<T>{sum.value, 0} : merge<T>(p, total, {next, i});
    }
  }
  Partial<T>* partials = shared<Partials<T>>().of;
  const int distance = p.adjacent_parts ? 1 : outputs;
  for (int half = p.parts / 2; half > 0; half /= 2) {
    if (part >= half && part < 2 * half) partials[thread] = total;
    sync_block();
    if (part < half) total = merge(p, total, partials[thread + (half * distance)]);
  }
  if (part != 0 || output >= p.kept.count) return;
  if (p.op == ReduceOp::arg_max || p.op == ReduceOp::arg_min) {
    store(p.out, output, total.index);
  } else {
    store(p.out, output, conclude(p, total));
  }
}

BP_DEVICE void reduce_floats(const ReduceParams& p) { reduce<float>(p); }
BP_DEVICE void reduce_integers(const ReduceParams& p) { reduce<int64_t>(p); }

/// The offset of the first element of this block's line.
BP_DEVICE int64_t line_start(const LineParams& p) {
  return (block_index() / p.inner * p.length * p.inner) + (block_index() % p.inner);
}

/// What a scan has accumulated so far.
template <class T>
struct Running {
  ReduceOp op;
  Total<T> total;

  BP_DEVICE explicit Running(ReduceOp kind) : op(kind) {
    if (op == ReduceOp::prod) total.value = 1;
    if constexpr (sizeof(T) == sizeof(float)) {
      if (op == ReduceOp::log_sum_exp) total.value = -INFINITY;
    }
  }
  BP_DEVICE void add(T term) {
    if (op == ReduceOp::sum) return total.add(term);
    total.value = combine(op, total.value, term);
  }
};

/// Each thread sums one chunk of the line, then writes it starting from the chunks before. The
/// output may be the input.
template <class T>
BP_DEVICE void scan(const LineParams& p) {
  const int thread = thread_index();
  const int64_t step = p.reverse ? -p.inner : p.inner;
  const int64_t start = line_start(p) + (p.reverse ? (p.length - 1) * p.inner : 0);
  const int64_t chunk = (p.length + block_size() - 1) / block_size();
  const int64_t begin = thread * chunk;
  const int64_t end = lesser(begin + chunk, p.length);

  Partial<T>* partials = shared<Partials<T>>().of;
  Running<T> sum(p.op);
  for (int64_t i = begin; i < end; ++i) sum.add(load<T>(p.in, start + (i * step)));
  partials[thread].value = sum.total.value;
  sync_block();
  sum = Running<T>(p.op);
  for (int before = 0; before < thread; ++before) sum.add(partials[before].value);
  BP_NO_UNROLL
  for (int64_t i = begin; i < end; ++i) {
    const T before = sum.total.value;
    sum.add(load<T>(p.in, start + (i * step)));
    store(p.out, start + (i * step), p.exclusive ? before : sum.total.value);
  }
}

BP_DEVICE void scan_floats(const LineParams& p) { scan<float>(p); }
BP_DEVICE void scan_integers(const LineParams& p) { scan<int64_t>(p); }

}  // namespace bp_cuda
