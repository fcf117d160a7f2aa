// The fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "fibers.hpp"

#include <ucontext.h>

#include <csetjmp>
#include <cstring>
#include <memory>

#include "machine.hpp"

namespace host_cuda {

Position position;

namespace {

constexpr size_t kStackBytes = size_t{64} << 10;

struct Barrier {
  int arrived = 0;
  unsigned round = 0;
};

/// ucontext only starts a fiber. Switching is by _longjmp, which makes no system call.
struct Fiber {
  std::unique_ptr<char[]> stack;
  jmp_buf resume;
  int thread = 0;
  const Barrier* barrier = nullptr;  // That it waits at; null when it has no thread.
  unsigned round = 0;
};

struct Block {
  void (*body)(const void*) = nullptr;
  const void* params = nullptr;
  int started = 0;
  Barrier barrier;
  Barrier warps[kMostThreads / kLanes];
  size_t shared_bytes = 0;
};

Block block;
Fiber fibers[kMostThreads];
Fiber* running = nullptr;
jmp_buf scheduler;
// Two sets, since a lane may reach the next collective before another has read this one.
Share shares[2][kMostThreads];
alignas(16) unsigned char shared_bytes[kSharedBytes];

[[gnu::noinline]] void yield() {
  if (_setjmp(running->resume) == 0) _longjmp(scheduler, 1);
}

/// Threads that never wait all run on one fiber, with no switch between them.
[[noreturn]] void serve_threads() {
  for (;;) {
    while (block.started < position.threads) {
      const int nth = block.started++;
      position.thread = running->thread =
          position.block % 2 == 0 ? nth : position.threads - 1 - nth;
      block.body(block.params);
    }
    running->barrier = nullptr;
    yield();
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  static ucontext_t context;
  fiber.stack.reset(new char[kStackBytes]);
  getcontext(&context);
  context.uc_stack = {fiber.stack.get(), 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, serve_threads, 0);
  setcontext(&context);
}

[[gnu::noinline]] void switch_to(Fiber& fiber) {
  running = &fiber;
  position.thread = fiber.thread;
  if (_setjmp(scheduler) != 0) return;
  if (!running->stack) start(*running);
  _longjmp(running->resume, 1);
}

void wait_at(Barrier& barrier, int members) {
  running->barrier = &barrier;
  running->round = barrier.round;
  if (++barrier.arrived == members) barrier = {0, barrier.round + 1};
  yield();
}

/// Stays with a warp until it waits for the block, so that it gets as far ahead as it may.
void run_block() {
  int used = 0;
  while (block.started < position.threads) switch_to(fibers[used++]);
  for (int i = 0, idle = 0; idle < used; i = (i + 1) % used) {
    Fiber& fiber = fibers[i];
    if (fiber.barrier == nullptr || fiber.barrier->round == fiber.round) {
      ++idle;
      continue;
    }
    idle = 0;
    switch_to(fiber);
    const bool warp_ended = (i + 1) % kLanes == 0;
    if (warp_ended && fiber.barrier != nullptr && fiber.barrier != &block.barrier) i -= kLanes;
  }
  for (int i = 0; i < used; ++i) {
    if (fibers[i].barrier != nullptr) violation("only some threads reached a barrier or a shuffle");
  }
}

}  // namespace

void run_grid(int64_t blocks, int threads, void (*body)(const void*), const void* params) {
  for (int64_t index = 0; index < blocks; ++index) {
    position = {0, threads, index, blocks, position.capability};
    block = {body, params, 0, {}, {}, 0};
    run_block();
  }
}

void wait_for_block() { wait_at(block.barrier, position.threads); }

const Share* exchange_in_warp(const Share& own) {
  const int warp = position.thread / kLanes;
  Share* set = shares[block.warps[warp].round % 2];
  set[position.thread] = own;
  wait_at(block.warps[warp], kLanes);
  return set + (warp * kLanes);
}

void* shared_memory(size_t bytes) {
  if (block.shared_bytes == 0) std::memset(shared_bytes, 0xff, block.shared_bytes = bytes);
  if (block.shared_bytes != bytes) violation("a kernel uses two types of shared memory");
  return shared_bytes;
}

}  // namespace host_cuda
