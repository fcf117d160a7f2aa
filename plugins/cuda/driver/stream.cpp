#include "driver/stream.hpp"

#include <algorithm>
#include <backplane/plugin.hpp>
#include <utility>

#include "driver/driver.hpp"

namespace bp_cuda {

namespace bp = backplane::plugin;

Stream::Stream(const Context& context, void* native)
    : context_(context),
      faults_(std::make_shared<Faults>(context)),
      stream_(static_cast<CUstream>(native)),
      owned_(native == nullptr) {
  const Driver& driver = context.driver();
  const Context::Scope scope(context);
  if (owned_) {
    // Any other kind would wait for the application's default stream, and hold it up.
    driver.check(driver.cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "create a stream");
    return;
  }
  context.sharing().note_application();
  // This handle names another stream in each thread. The default stream is ordered with them all.
  if (stream_ == CU_STREAM_PER_THREAD) stream_ = CU_STREAM_LEGACY;
  CUcontext owner = nullptr;
  driver.check(driver.cuStreamGetCtx(stream_, &owner), "use the application's stream");
  if (owner != context.native()) {
    bp::invalid("the stream belongs to another device, or not to this one's primary context");
  }
}

Stream::~Stream() {
  CUstream own = owned_ ? stream_ : recorder_;
  if (own != nullptr) context_.clean_up([&] { context_.driver().cuStreamDestroy(own); });
}

CUstream Stream::native() const {
  if (building_ != nullptr) bp::refuse("only a capture can record a library's work");
  return capturing_ && !owned_ ? recorder_ : stream_;
}

int64_t Stream::blocks_for(int64_t count) {
  constexpr int64_t most = int64_t{1} << 16;  // Far more than any GPU runs at once.
  return std::min((count + kBlock - 1) / kBlock, most);
}

void Stream::launch(Kernel kernel, const void* params, int64_t blocks, int threads) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) bp::invalid("the tensor has more rows than a CUDA grid has blocks");
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  void* arguments[] = {const_cast<void*>(params)};
  const auto grid = static_cast<unsigned>(blocks);
  const auto block = static_cast<unsigned>(threads);
  if (building_ == nullptr) {
    return driver.check(driver.cuLaunchKernel(context_.function(kernel), grid, 1, 1, block, 1, 1, 0,
                                              native(), arguments, nullptr),
                        "launch a kernel");
  }
  CUDA_KERNEL_NODE_PARAMS node{};
  node.func = context_.function(kernel);
  node.gridDimX = grid;
  node.blockDimX = block;
  node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
  node.kernelParams = arguments;
  CUgraphNode before = last_node_;
  driver.check(
      driver.cuGraphAddKernelNode(&last_node_, building_, before == nullptr ? nullptr : &before,
                                  before == nullptr ? 0 : 1, &node),
      "add a kernel to a graph");
}

Event::Event(Stream& stream)
    : context_(stream.context()), faults_(stream.faults()), mark_(faults_->mark()) {
  record(stream.native());
}

Event::Event(const Context& context, CUstream stream) : context_(context) { record(stream); }

void Event::record(CUstream stream) {
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  driver.check(driver.cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  const CUresult recorded = driver.cuEventRecord(event_, stream);
  if (recorded != CUDA_SUCCESS) driver.cuEventDestroy(event_);
  driver.check(recorded, "record an event");
}

Event::~Event() {
  context_.clean_up([&] { context_.driver().cuEventDestroy(event_); });
}

void Event::wait() const {
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  driver.check(driver.cuEventSynchronize(event_), "finish the queued work");
  if (faults_) faults_->require_sound(mark_);
}

void Event::hold_back(const Context& owner, CUstream stream) const {
  const Driver& driver = context_.driver();
  const Context::Scope scope(owner);
  driver.check(driver.cuStreamWaitEvent(stream, event_, CU_EVENT_WAIT_DEFAULT),
               "make a stream wait");
}

// Thread-local mode leaves other threads free to allocate, and to wait for streams and events.
void Recording::begin_capture(Stream& stream) {
  const Driver& driver = stream.context().driver();
  const Context::Scope scope(stream.context());
  if (!stream.owned_ && stream.recorder_ == nullptr) {
    driver.check(driver.cuStreamCreate(&stream.recorder_, CU_STREAM_NON_BLOCKING),
                 "create a stream");
  }
  auto lock = stream.context().sharing().exclude_captures();
  driver.check(driver.cuStreamBeginCapture(stream.owned_ ? stream.stream_ : stream.recorder_,
                                           CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
               "begin a graph");
  stream.capturing_ = std::move(lock);
}

void Recording::begin(Stream& stream) {
  if (!stream.context().sharing().is_shared()) return begin_capture(stream);
  const Driver& driver = stream.context().driver();
  const Context::Scope scope(stream.context());
  stream.last_node_ = nullptr;
  driver.check(driver.cuGraphCreate(&stream.building_, 0), "begin a graph");
}

Recording::Recording(Stream& stream) : context_(stream.context()), faults_(stream.faults()) {
  const Driver& driver = context_.driver();
  CUgraph captured = std::exchange(stream.building_, nullptr);
  CUstream source = stream.native();
  const auto lock = std::move(stream.capturing_);
  const Context::Scope scope(context_);
  if (lock) driver.check(driver.cuStreamEndCapture(source, &captured), "end a graph");
  const CUresult made = driver.cuGraphInstantiateWithFlags(&graph_, captured, 0);
  driver.cuGraphDestroy(captured);
  driver.check(made, "instantiate a graph");
}

Recording::~Recording() {
  context_.clean_up([&] { context_.driver().cuGraphExecDestroy(graph_); });
}

void Recording::replay(Stream& stream) const {
  if (stream.faults() != faults_) bp::refuse("the graph was recorded on another stream");
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  driver.check(driver.cuGraphLaunch(graph_, stream.native()), "launch a graph");
}

}  // namespace bp_cuda
