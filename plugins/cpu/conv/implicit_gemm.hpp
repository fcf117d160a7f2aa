// Implicit GEMM, for a layer with light weights. Windows that lie wholly on the image are read
// where they are, and only those at its edges are gathered. Groups go a few at a time, in bands.
#pragma once

#include "conv/im2col_gather.hpp"
#include "conv/implicit_gemm_tile.hpp"
#include "conv/method.hpp"

namespace backplane::cpu {

class ImplicitGemm {
 public:
  /// Whether each group's weights stay in the cache, and the layer is of f32, or goes from codes to
  /// codes through VNNI.
  static bool is_light(const Machine& machine, const Filter& filter);
  /// Whether it takes this layer of several groups, whatever the image.
  static bool takes_groups(const Machine& machine, const Filter& filter);
  /// Whether it does, or the layer is light and each thread gets enough places to pay for reading
  /// the weights.
  static bool pays(const Machine& machine, const Filter& filter, const Window& window);

  /// For a light layer with a 1 by 1 window and one group: `count` pixels, on the calling thread.
  static void run_pixels(const Machine& machine, const Filter& filter, const Panels& weights,
                         const Operands& operands, size_t count);

  /// `groups` has the weights of each. Codes in `operands.x` are unsigned.
  ImplicitGemm(const Machine& machine, const Filter& filter, std::span<const Panels> groups,
               const Window& window, const Operands& operands);

  size_t scratch_bytes() const { return machine_.workers() * gathered_bytes(); }
  void run() const;

 private:
  static constexpr size_t kMostRuns = 128;

  /// Adjacent places, for one band of groups.
  struct Segment {
    size_t band;
    size_t first;
    size_t last;
  };

  size_t gathered_bytes() const;
  /// The first pixel of the window at a line's place 0, if no row of that window is padding.
  std::optional<int64_t> origin_of(size_t line) const;
  void run_segment(Segment segment, std::byte* scratch) const;
  void run_in_place(Segment segment, int64_t pixel) const;
  void run_gathered(Segment segment, std::byte* scratch) const;
  /// Fills in all but the strip's source.
  void multiply(Strip strip, Segment segment) const;

  const Machine& machine_;
  const Filter& filter_;
  std::span<const Panels> groups_;
  const Window& window_;
  const Operands& operands_;
  size_t bands_;
  size_t pixel_bytes_;
  size_t band_bytes_;     ///< Of a pixel.
  size_t gathered_rows_;  ///< The places that are gathered at once.
  bool in_place_;         ///< Whether the image's runs are whole steps.
  Gatherer gatherer_;
  size_t num_runs_ = 0;
  std::array<size_t, kMostRuns> image_runs_;
  std::array<size_t, kMostRuns> gathered_runs_;
};

}  // namespace backplane::cpu
