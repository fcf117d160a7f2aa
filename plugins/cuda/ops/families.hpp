// The families of ops. Each declares its rows, and some propose groups.
#pragma once

#include <backplane/plugin.hpp>

namespace bp_cuda {

namespace bp = backplane::plugin;

class Flow;

constexpr bp::DTypes kReals{bp::DType::f32, bp::DType::f16, bp::DType::bf16};
constexpr bp::DTypes kIndices{bp::DType::i32, bp::DType::i64};
constexpr bp::DTypes kBool{bp::DType::boolean};
constexpr bp::DTypes kNumbers = kReals | kIndices;
constexpr bp::DTypes kEverything = kNumbers | kBool | bp::DTypes{bp::DType::i8, bp::DType::u8};

void declare_attention(bp::Plugin& plugin);
void declare_convolution(bp::Plugin& plugin);
void declare_elementwise(bp::Plugin& plugin);
void declare_indexing(bp::Plugin& plugin);
void declare_matmul(bp::Plugin& plugin);
void declare_movement(bp::Plugin& plugin);
void declare_norms(bp::Plugin& plugin);
void declare_pooling(bp::Plugin& plugin);
void declare_reductions(bp::Plugin& plugin);

/// Each looks at one node, and proposes a group around it if there is one.
void group_attention(Flow& flow, int32_t node);
void group_convolution(Flow& flow, int32_t node);
void group_matmul(Flow& flow, int32_t node);
void group_norm(Flow& flow, int32_t node);

}  // namespace bp_cuda
