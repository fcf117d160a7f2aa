// The families of ops. Each declares its rows, and some propose groups.
#pragma once

#include <backplane/kit/matcher.hpp>

namespace bp_cuda {

namespace bp = backplane::plugin;
using bp::Matcher;

constexpr bp::DTypes kReals = bp::kFloatDTypes;
constexpr bp::DTypes kIndices{bp::DType::i32, bp::DType::i64};
constexpr bp::DTypes kBool{bp::DType::boolean};
constexpr bp::DTypes kBytes{bp::DType::i8, bp::DType::u8};
constexpr bp::DTypes kNumbers = kReals | kIndices;
constexpr bp::DTypes kEverything = kNumbers | kBool | kBytes;
/// Only casts, copies and some elementwise ops take f64.
constexpr bp::DTypes kDouble{bp::DType::f64};
constexpr bp::DTypes kMovable = kEverything | kDouble;

void declare_attention(bp::Plugin& plugin);
void declare_convolution(bp::Plugin& plugin);
void declare_elementwise(bp::Plugin& plugin);
void declare_folding(bp::Plugin& plugin);
void declare_fourier(bp::Plugin& plugin);
void declare_generators(bp::Plugin& plugin);
void declare_group_query(bp::Plugin& plugin);
void declare_indexing(bp::Plugin& plugin);
void declare_integer(bp::Plugin& plugin);
void declare_matmul(bp::Plugin& plugin);
void declare_movement(bp::Plugin& plugin);
void declare_nbits(bp::Plugin& plugin);
void declare_norms(bp::Plugin& plugin);
void declare_pooling(bp::Plugin& plugin);
void declare_quantize(bp::Plugin& plugin);
void declare_recurrent(bp::Plugin& plugin);
void declare_reductions(bp::Plugin& plugin);
void declare_resize(bp::Plugin& plugin);
void declare_sampling(bp::Plugin& plugin);
void declare_scatters(bp::Plugin& plugin);
void declare_selection(bp::Plugin& plugin);

/// Each looks at one node, and proposes a group around it if there is one.
void group_attention(Matcher& matcher, int32_t node);
void group_convolution(Matcher& matcher, int32_t node);
void group_integer(Matcher& matcher, int32_t node);
void group_matmul(Matcher& matcher, int32_t node);
void group_nbits(Matcher& matcher, int32_t node);
void group_norm(Matcher& matcher, int32_t node);
void group_quantize(Matcher& matcher, int32_t node);

}  // namespace bp_cuda
