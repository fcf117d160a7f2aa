// The requests about a kernel, at every stage but `run`.
#pragma once

#include "abi/plugin_call.hpp"
#include "child/server.hpp"

namespace bp::isolate {

void plan(Server& server, Reader& request);
void prepare(Server& server, Reader& request, Message& reply);
void specialize(Server& server, Reader& request, Message& reply);
void release(Reader& request);

/// A call of a kernel that is being prepared, or has been.
bp_call call_of(const Plugin& plugin, const State& prepared, const bp_graph* graph,
                CallServices& services);
Message output_question(int32_t value, DType dtype, int32_t rank, const int64_t* shape);

}  // namespace bp::isolate
