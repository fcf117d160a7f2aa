// The driver's streams, events, graphs and launches.
#include <algorithm>
#include <bit>
#include <cstring>
#include <list>

#include "fibers.hpp"
#include "kernels.hpp"
#include "machine.hpp"

using host_cuda::current_context;
using host_cuda::Machine;

struct CUevent_st {
  CUcontext context;
  std::shared_ptr<host_cuda::Queue> queue;
  size_t position;
};

struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUfunc_st {
  const host_cuda::Kernel* kernel;
  CUcontext context;
};

struct CUmod_st {
  CUcontext context;
  std::string file;  // Empty for a real fat binary, which is taken to hold every kernel.
  std::list<CUfunc_st> functions;
};

namespace {

template <class Body>
CUresult with_stream(CUstream& stream, const Body& body) {
  Machine machine;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (!machine.is_current(stream)) return CUDA_ERROR_INVALID_HANDLE;
  const bool legacy = stream->is_default && !stream->blocking;
  if (legacy && machine.spoils_captures_on(*current_context(), true)) {
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  return body(machine);
}

/// Checks a launch, and gives `take` its work.
template <class Take>
CUresult launch(const CUDA_KERNEL_NODE_PARAMS& p, const Take& take) {
  if (p.gridDimY * p.gridDimZ * p.blockDimY * p.blockDimZ != 1 || p.sharedMemBytes != 0 ||
      p.extra != nullptr) {
    host_cuda::violation("only one-dimensional launches with static shared memory are served");
  }
  const unsigned blocks = p.gridDimX;
  const unsigned threads = p.blockDimX;
  if (p.func->context != current_context()) return CUDA_ERROR_INVALID_HANDLE;
  if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > host_cuda::kMostThreads) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const host_cuda::Kernel* kernel = p.func->kernel;
  host_cuda::log(std::string("launch ") + kernel->name);
  const char* bytes = static_cast<const char*>(p.kernelParams[0]);
  const int capability = p.func->context->capability();
  take([=, params = std::vector<char>(bytes, bytes + kernel->params_bytes)] {
    host_cuda::position.capability = capability;
    host_cuda::run_grid(blocks, static_cast<int>(threads), kernel->body, params.data());
  });
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  Machine machine;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *stream = machine.create_stream(*current_context());
  (*stream)->blocking = flags != CU_STREAM_NON_BLOCKING;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
  return with_stream(stream, [&](Machine& machine) {
    if (stream->is_default) return CUDA_ERROR_INVALID_HANDLE;
    Machine::run_until(*stream->queue, stream->queue->queued());
    std::erase(machine.streams(), stream);
    delete stream;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  Machine machine;
  machine.resolve(stream);
  if (std::ranges::count(machine.streams(), stream) == 0) return CUDA_ERROR_INVALID_HANDLE;
  *context = stream->queue->context;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  return with_stream(stream, [&](Machine& machine) {
    if (machine.spoils_capture() || stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    host_cuda::log("wait");
    Machine::run_until(*stream->queue, stream->queue->queued());
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return with_stream(stream, [&](Machine&) {
    if (stream->capture) {
      stream->capture->spoiled = true;
      host_cuda::log("spoiled a capture");
      return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    }
    if (event->queue) stream->queue->pending.push_back({nullptr, event->queue, event->position});
    return CUDA_SUCCESS;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *event = new CUevent_st{current_context(), nullptr, 0};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  const Machine machine;
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return with_stream(stream, [&](Machine&) {
    if (event->context != stream->queue->context) return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
      host_cuda::violation("an event recorded in a capture cannot be waited for");
    event->queue = stream->queue;
    event->position = stream->queue->queued();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  Machine machine;
  if (machine.spoils_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  host_cuda::log("wait");
  if (event->queue) Machine::run_until(*event->queue, event->position);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return with_stream(stream, [&](Machine&) {
    if (mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
      host_cuda::violation("only thread-local capture is served");
    }
    if (stream == current_context()->default_streams[{}]) {
      return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    host_cuda::log(stream->blocking ? "capture of a blocking stream" : "capture");
    stream->capture = std::make_unique<CUgraph_st>();
    stream->capture->context = current_context();
    stream->capture->thread = std::this_thread::get_id();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return with_stream(stream, [&](Machine&) {
    if (!stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture->thread != std::this_thread::get_id()) {
      return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    }
    std::unique_ptr<CUgraph_st> captured = std::move(stream->capture);
    *graph = captured->spoiled ? nullptr : captured.release();
    return *graph == nullptr ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *graph = new CUgraph_st{{}, current_context(), {}, false};
  return CUDA_SUCCESS;
}

// A node's handle is its number, counted from 1.
CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* params) {
  const Machine machine;
  const size_t after = count == 0 ? 0 : std::bit_cast<size_t>(dependencies[0]);
  if (after != graph->work.size()) host_cuda::violation("a node may run before the one before it");
  return launch(*params, [&](host_cuda::Work work) {
    graph->work.push_back(std::move(work));
    *node = std::bit_cast<CUgraphNode>(graph->work.size());
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* exec, CUgraph graph, unsigned long long flags) {
  if (graph == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *exec = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  delete exec;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream) {
  return with_stream(stream, [&](Machine&) {
    if (exec->graph->context != current_context()) return CUDA_ERROR_INVALID_VALUE;
    host_cuda::log("graph " + std::to_string(exec->graph->work.size()));
    Machine::enqueue(*stream, [graph = exec->graph] {
      for (const host_cuda::Work& work : graph->work) work();
    });
    return CUDA_SUCCESS;
  });
}

// The kernels are those compiled into this library, whatever the image holds.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t fatbin_magic = 0xba55ed50;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  std::string file;
  if (std::memcmp(image, &fatbin_magic, sizeof fatbin_magic) != 0) {
    const std::string text = static_cast<const char*>(image);
    if (!text.starts_with(host_cuda::kImagePrefix)) return CUDA_ERROR_INVALID_IMAGE;
    file = "/" + text.substr(host_cuda::kImagePrefix.size()) + ".cu";
  }
  if (current_context()->capability() < 75) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = new CUmod_st{current_context(), file, {}};
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  if (module->context != current_context()) return CUDA_ERROR_INVALID_CONTEXT;
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const host_cuda::Kernel* kernel = host_cuda::find_kernel(name);
  if (kernel == nullptr || !kernel->file.ends_with(module->file)) return CUDA_ERROR_NOT_FOUND;
  *function = &module->functions.emplace_back(CUfunc_st{kernel, module->context});
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const CUDA_KERNEL_NODE_PARAMS params{function, blocks,       grid_y,    grid_z, threads, block_y,
                                       block_z,  shared_bytes, arguments, extra,  nullptr, nullptr};
  return with_stream(stream, [&](Machine&) {
    return launch(params,
                  [&](host_cuda::Work work) { Machine::enqueue(*stream, std::move(work)); });
  });
}
