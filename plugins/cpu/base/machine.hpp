// What all the kernels of one plugin instance share.
#pragma once

#include <algorithm>
#include <backplane/kit/control.hpp>
#include <backplane/kit/qdq.hpp>
#include <backplane/kit/strided.hpp>

#include "base/instructions.hpp"
#include "base/weights.hpp"

namespace backplane::cpu {

namespace bp = backplane::plugin;
using bp::broadcast_strides, bp::dense_strides, bp::from_front;
using bp::Chain, bp::DType, bp::Matcher, bp::Quantized, bp::Shape, bp::Step, bp::Strided, bp::Walk;

constexpr size_t kCacheLine = 64;

constexpr size_t ceil_div(size_t count, size_t step) { return (count + step - 1) / step; }
constexpr size_t round_up(size_t count, size_t step) { return ceil_div(count, step) * step; }
constexpr size_t width_of(DType dtype) { return bp::bits(dtype) / 8; }

#ifdef BACKPLANE_ONEDNN_FILE
constexpr bool kHasOnednn = true;
#else
constexpr bool kHasOnednn = false;
#endif

/// The processor as the kernels may use it, the core's threads, and the packed weights.
class Machine {
 public:
  /// `isa` is the option "cpu.isa", and `library` is "cpu.library".
  Machine(bp::Plugin& plugin, const std::string& isa, const std::string& library);

  bp::Host host() const { return host_; }
  size_t workers() const { return host_.workers(); }
  /// Those of the workers that this program may use.
  size_t threads() const { return control_.threads(); }
  /// Throws if the run is to stop, and pauses for one of a higher priority.
  void poll() const { control_.poll(); }
  const Instructions& instructions() const { return instructions_; }
  /// The floats that it multiplies at full speed: f32, and bf16 with AVX512-BF16.
  bp::DTypes product_dtypes() const {
    return instructions_.bf16 ? bp::DTypes{DType::f32, DType::bf16} : bp::DTypes{DType::f32};
  }
  /// The floats whose products and convolutions go to oneDNN.
  bp::DTypes onednn_dtypes() const { return onednn_dtypes_; }
  WeightCache& weights() const { return weights_; }

  /// Covers [0, count) with calls of `body(begin, end, worker)`. Each thread takes one range of at
  /// least `grain` items, so small work stays on the calling thread. A long range comes in slices,
  /// and the loop may throw between them.
  template <class Body>
  void parallel_ranges(size_t count, size_t grain, const Body& body) const {
    constexpr size_t kGrainsInASlice = 64;
    const size_t parts = num_ranges(count, grain);
    const size_t slice = kGrainsInASlice * std::max<size_t>(grain, 1);
    const auto work = [&, count, parts, slice](size_t part, size_t worker) {
      const size_t limit = parts == 1 ? count : count * (part + 1) / parts;
      for (size_t begin = part == 0 ? 0 : count * part / parts;; poll()) {
        const size_t end = limit - begin < 2 * slice ? limit : begin + slice;
        body(begin, end, worker);
        if (end == limit) return;
        begin = end;
      }
    };
    parts == 1 ? work(0, 0) : host_.parallel_for(parts, work);
  }

  /// How many ranges that makes.
  size_t num_ranges(size_t count, size_t grain) const;

 private:
  bp::Host host_;
  bp::Control control_;
  Instructions instructions_;
  bp::DTypes onednn_dtypes_;
  mutable WeightCache weights_;
};

inline const Machine& machine_of(const bp::Call& call) { return call.state<Machine>(); }

/// A `grain` for items of this many elements each, when an element costs about one cycle or less.
constexpr size_t grain_for(size_t elements) {
  constexpr size_t kElementsWorthAThread = 8192;
  return ceil_div(kElementsWorthAThread, elements == 0 ? 1 : elements);
}

}  // namespace backplane::cpu
