// The ops that move blocks of pixels to channels and back, as strided copies.
#pragma once

#include <backplane/kit/strided.hpp>

namespace backplane::plugin {

/// From `specialize` on: what a DepthToSpace or SpaceToDepth reads of its input, in the order of
/// its dense output. The shape has an axis for each side of a block.
inline Strided block_source(const Node& node) {
  const Shape x = shape_of(node.input(0));
  const Shape y = shape_of(node.output(0));
  const int64_t block = node.get_int("blocksize");
  const bool depth_first = node.get_string("mode") == "CRD";
  if (node.op() == "SpaceToDepth") {
    return permuted({x[0], x[1], y[2], block, y[3], block},
                    depth_first ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 3, 5, 1, 2, 4});
  }
  if (depth_first) return permuted({x[0], y[1], block, block, x[2], x[3]}, {0, 1, 4, 2, 5, 3});
  return permuted({x[0], block, block, y[1], x[2], x[3]}, {0, 3, 4, 1, 5, 2});
}

}  // namespace backplane::plugin
