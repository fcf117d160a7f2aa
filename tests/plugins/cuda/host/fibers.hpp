// Runs a kernel's threads as fibers, one block at a time, so that barriers and warp collectives
// mean what they do on a GPU. A thread runs until it must wait, and the order of threads alternates
// from block to block: a missing barrier then gives a wrong answer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace host_cuda {

constexpr int kLanes = 32;
constexpr int kMostThreads = 256;  // The kernels' __launch_bounds__.
constexpr size_t kSharedBytes = size_t{48} << 10;

/// Where the running thread is in its grid.
struct Position {
  int thread, threads;
  int64_t block, blocks;
  int capability;  // Of its device.
};
extern Position position;

/// What a lane gives to a warp collective.
struct Share {
  uint32_t word[6];
};

/// One grid at a time.
void run_grid(int64_t blocks, int threads, void (*body)(const void*), const void* params);

void wait_for_block();
/// Waits for the whole warp, and gives every lane's share, valid until the next collective.
const Share* exchange_in_warp(const Share& own);
/// Poisoned at the start of each block.
void* shared_memory(size_t bytes);

}  // namespace host_cuda
