// How Winograd's method cuts an image into tiles, and a window into pieces that fit a transform.
// The pieces of a window lie side by side in a product, like further channels.
#pragma once

#include <optional>

#include "base/window.hpp"
#include "conv/winograd_transforms.hpp"

namespace backplane::cpu {

class Tiling {
 public:
  using Coordinates = std::array<int64_t, Window::kMaxAxes>;

  /// A tile's image and first place.
  struct Corner {
    int64_t image;
    Coordinates place;
  };

  /// The quickest for a layer, if any is clearly quicker than the direct method. The window has -1
  /// for sizes that are not known yet.
  static std::optional<Tiling> choose(const Machine& machine, const Window& window, size_t inputs,
                                      size_t outputs, bool integer);

  const Transforms& transforms() const { return *transforms_; }
  size_t pieces() const { return pieces_.size(); }
  /// For WeightCache::share.
  std::string key() const;
  /// For each tap of a piece, the window's tap, or -1 past its end.
  Shape taps_of(const Window& window, size_t piece) const;

  size_t tiles(const Window& window) const;
  Corner corner(const Window& window, size_t tile) const;
  /// Moves to the next tile.
  void advance(const Window& window, Corner& corner) const;
  /// Lists the pixels that a piece of a tile reads. Those off the image are `padding`.
  void find_pixels(const Window& window, const Corner& corner, size_t piece, const std::byte* x,
                   const std::byte* padding, TileSource& source) const;
  /// The place of one of a tile's outputs.
  Corner within(const Window& window, Corner corner, size_t row, size_t column) const;
  /// Fills in a tile's extents and steps, and returns its offset in the result.
  size_t locate_result(const Window& window, const Corner& corner, size_t outputs,
                       TileResult& result) const;

 private:
  /// A transform goes across the axis `across`, and down the one before it.
  Tiling(const Window& window, const Transforms& transforms, size_t across);

  int64_t tiles_along(const Window& window, size_t axis) const;
  double cost(const Window& window, size_t inputs, size_t outputs) const;

  const Transforms* transforms_;
  size_t across_;
  std::array<Filtering, Window::kMaxAxes> axes_;
  std::vector<Coordinates> pieces_;  ///< The first tap of each.
};

}  // namespace backplane::cpu
