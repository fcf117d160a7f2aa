// What the files of the faulty plugin share.
#pragma once

#include <unistd.h>

#include <backplane/plugin.hpp>
#include <cstdlib>

namespace faulty {

namespace bp = backplane::plugin;

/// The one that the option faulty.mistake picks.
struct Mistake {
  explicit Mistake(std::string chosen) : name(std::move(chosen)) {}
  ~Mistake() {
    if (name == "crash-on-close" && ran) std::abort();
    hang_if("hangs-on-close");
  }

  void hang_if(const char* mistake) const {
    while (name == mistake) pause();
  }

  std::string name;
  std::atomic<bool> ran = false;
};

inline bool makes(const bp::Call& call, const char* mistake) {
  return call.state<Mistake>().name == mistake;
}

/// A Conv, MaxPool or AveragePool. `weights` and `bias` may be null.
void slide(bp::Node node, std::string_view op, bool dilates, const float* x, const float* weights,
           const float* bias, float* y);

/// Proposes each op that lies between DequantizeLinear and QuantizeLinear, and Relu with Sub.
void fuse(bp::Call& call);

/// Adds the pools, Add, Sub, QuantizeLinear and DequantizeLinear, and `fuse` as `group`.
void declare_fusions(bp::Plugin& plugin);

}  // namespace faulty
