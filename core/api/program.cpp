// Programs and contexts.
#include <backplane/compile.h>
#include <backplane/profile.h>

#include <cstring>

#include "api/boundary.hpp"
#include "api/call_tensors.hpp"
#include "api/model.hpp"
#include "cache/cache.hpp"
#include "exec/held_context.hpp"
#include "exec/profile.hpp"

using bp::guard;
using bp::required;

struct bp_program {
  std::shared_ptr<bp::Program> program;
};

struct bp_context {
  explicit bp_context(std::shared_ptr<bp::Program> program) : context(std::move(program)) {}

  bp::HeldContext context;
};

struct bp_profile {
  bp::Profile profile;
};

namespace {

/// The caller's struct, with zeros for the fields that its release lacks.
bp_run read_run(const bp_run* given) {
  const size_t size = required(given, "run").size;
  if (size < offsetof(bp_run, priority)) bp::fail(BP_INVALID, "set bp_run.size to sizeof(bp_run)");
  bp_run run{};
  std::memcpy(&run, given, std::min(size, sizeof run));
  constexpr uint32_t kKnownFlags = BP_RUN_KEEP_ON_DEVICE | BP_RUN_ASYNC | BP_RUN_TRACE;
  if ((run.flags & ~kKnownFlags) != 0)
    bp::fail(BP_INVALID, "bp_run.flags has bits that this version does not know");
  if (run.priority < BP_PRIORITY_LOW || run.priority > BP_PRIORITY_HIGH)
    bp::fail(BP_INVALID, "bp_run.priority must be -1, 0 or 1, not ", run.priority);
  return run;
}

const bp::Trace& trace_of(const bp_context* context) {
  const auto& trace = required(context, "context").context.trace();
  if (!trace) bp::fail(BP_INVALID, "this context has had no run with BP_RUN_TRACE");
  return *trace;
}

void order_inputs(const bp::Program& program, const bp_run& run,
                  std::vector<const bp::Tensor*>& ordered) {
  const bp::Model& model = program.model();
  const auto given = required(run.inputs, run.num_inputs, "inputs");
  // More than a selection lists are in the order of the model that it was made from.
  const bool as_whole = run.input_names == nullptr && given.size() > model.inputs.size();
  if (as_whole && (!model.whole || given.size() > model.whole->inputs.size())) {
    bp::fail(BP_INVALID, "the model has ", bp::counted(model.inputs.size(), "input"), ", not ",
             given.size());
  }
  ordered.resize(bp::num_input_ports(model));
  for (size_t i = 0; i < given.size(); ++i) {
    size_t index = as_whole ? program.ports().input(model.whole->inputs[i].name) : i;
    if (run.input_names != nullptr) {
      const std::string_view name = &required(run.input_names[i], "input_names[i]");
      if (i >= model.inputs.size() || model.inputs[i].name != name)
        index = program.ports().input(name);
      if (ordered[index] != nullptr)
        bp::fail(BP_INVALID, "input ", bp::quote(name), " is given twice");
    }
    if (given[i] != nullptr) ordered[index] = &given[i]->tensor;
  }
}

/// `runner` is the program or a context of it.
template <class Runner>
void run_on(Runner& runner, const bp::Program& program, const bp_run& run) {
  const bp::Model& model = program.model();
  if (run.num_outputs != model.outputs.size()) {
    bp::fail(BP_INVALID, "the model has ", bp::counted(model.outputs.size(), "output"), ", not ",
             run.num_outputs);
  }
  const auto outputs = required(run.outputs, run.num_outputs, "outputs");
  bp::CallTensors tensors;
  order_inputs(program, run, tensors.inputs());
  for (bp_tensor* output : outputs) tensors.add_output(output);
  const auto level = static_cast<size_t>(run.priority - BP_PRIORITY_LOW);
  runner.run({tensors.inputs(),
              tensors.outputs(),
              (run.flags & BP_RUN_KEEP_ON_DEVICE) != 0,
              (run.flags & BP_RUN_ASYNC) != 0,
              (run.flags & BP_RUN_TRACE) != 0,
              {.level = level, .cancel = run.cancel, .deadline_ns = run.deadline_ns}});
  tensors.commit(outputs);
}

/// Calls `body(context, its program)`.
template <class Body>
bp_status use(bp_context* context, const Body& body) {
  return guard([&] {
    bp::HeldContext& held = required(context, "context").context;
    held.use([&](bp::Context& own) { body(own, held.program()); });
  });
}

std::vector<size_t> input_numbers(const bp::Program& program, const char* const* names,
                                  size_t count) {
  std::vector<size_t> numbers;
  for (const char* name : required(names, count, "inputs")) {
    numbers.push_back(program.ports().input(&required(name, "inputs[i]")));
  }
  return numbers;
}

}  // namespace

bp_status bp_program_create(const bp_runtime* runtime, const bp_model* model,
                            const bp_option* options, size_t num_options, bp_program** program) {
  return guard([&] {
    bp_program*& result = required(program, "program");
    const bp::RuntimePtr& owner = required(runtime, "runtime").runtime;
    result = new bp_program{
        bp::make_program(owner, required(model, "model").model,
                         bp::plan_options(*owner, bp::to_options(options, num_options)))};
  });
}

bp_status bp_program_plan(const bp_program* program, bp_plan** plan) {
  return guard([&] {
    bp_plan*& result = required(plan, "plan");
    result = new bp_plan{required(program, "program").program->plan()};
  });
}

bp_status bp_program_dim_sizes(const bp_program* program, const char* name, const int64_t** sizes,
                               size_t* count) {
  return guard([&] {
    const int64_t*& first = required(sizes, "sizes");
    const auto offered =
        required(program, "program").program->dims().sizes(&required(name, "name"));
    required(count, "count") = offered.size();
    first = offered.data();
  });
}

bp_status bp_program_cache_entries(const bp_program* program,
                                   void (*visit)(void* user, const bp_cache_entry* entry),
                                   void* user) {
  using Outcome = bp::Cache::Outcome;
  static_assert(static_cast<int>(Outcome::found) == BP_ENTRY_FOUND &&
                static_cast<int>(Outcome::stored) == BP_ENTRY_STORED &&
                static_cast<int>(Outcome::failed) == BP_ENTRY_FAILED);
  return guard([&] {
    required(visit, "visit");
    const bp::Cache* cache = required(program, "program").program->cache();
    if (cache == nullptr) return;
    for (const auto& [file, record] : cache->records()) {
      const bp_cache_entry entry{sizeof entry, file.c_str(), record.bytes,
                                 static_cast<int32_t>(record.outcome), record.reason.c_str()};
      visit(user, &entry);
    }
  });
}

void bp_program_release(bp_program* program) { delete program; }

bp_status bp_program_run(const bp_program* program, const bp_run* run) {
  return guard([&] {
    bp::Program& shared = *required(program, "program").program;
    const bp_run arguments = read_run(run);
    if ((arguments.flags & BP_RUN_TRACE) != 0) {
      bp::fail(BP_INVALID, "BP_RUN_TRACE needs a context, which keeps the trace");
    }
    run_on(shared, shared, arguments);
  });
}

bp_status bp_context_create(const bp_program* program, bp_context** context) {
  return guard([&] {
    bp_context*& result = required(context, "context");
    result = new bp_context(required(program, "program").program);
  });
}

void bp_context_release(bp_context* context) { delete context; }

bp_status bp_context_run(bp_context* context, const bp_run* run) {
  return guard([&] {
    bp_context& own = required(context, "context");
    run_on(own.context, own.context.program(), read_run(run));
  });
}

bp_status bp_context_carry(bp_context* context, const char* output, const char* input) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    const size_t from = program.ports().output(&required(output, "output"));
    own.state().add(from, program.ports().input(&required(input, "input")));
  });
}

bp_status bp_context_bind(bp_context* context, const char* input, const bp_tensor* tensor) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    own.bind(program.ports().input(&required(input, "input")),
             tensor == nullptr ? nullptr : &tensor->tensor);
  });
}

bp_status bp_context_state(bp_context* context, const char* input, bp_tensor** tensor) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    bp_tensor*& result = required(tensor, "tensor");
    result = new bp_tensor{own.state().read(program.ports().input(&required(input, "input")))};
  });
}

bp_status bp_context_truncate(bp_context* context, const char* const* inputs, size_t num_inputs,
                              int64_t axis, int64_t length) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    own.state().truncate(input_numbers(program, inputs, num_inputs), axis, length);
  });
}

bp_status bp_context_reorder(bp_context* context, const char* const* inputs, size_t num_inputs,
                             int64_t axis, const int64_t* indices, size_t num_indices) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    own.state().reorder(input_numbers(program, inputs, num_inputs), axis,
                        required(indices, num_indices, "indices"));
  });
}

bp_status bp_context_copy_state(bp_context* context, bp_context* source) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    if (&required(source, "source").context.program() != &program)
      bp::fail(BP_INVALID, "the two contexts are of different programs");
    if (source == context) return;
    source->context.use([&](bp::Context& other) { own.state().copy_from(other.state()); });
  });
}

bp_status bp_context_use_stream(bp_context* context, const char* device, void* stream) {
  return use(context, [&](bp::Context& own, const bp::Program& program) {
    own.use_stream(*program.runtime()->device(&required(device, "device")), stream);
  });
}

bp_status bp_context_trace(const bp_context* context, char** text) {
  return guard([&] {
    char*& result = required(text, "text");
    result = bp::to_text(trace_of(context).json());
  });
}

bp_status bp_context_profile(const bp_context* context, bp_profile** profile) {
  return guard([&] {
    bp_profile*& result = required(profile, "profile");
    result = new bp_profile{bp::Profile(trace_of(context))};
  });
}

void bp_profile_release(bp_profile* profile) { delete profile; }

bp_status bp_profile_add(bp_profile* profile, const bp_profile* more) {
  return guard([&] { required(profile, "profile").profile.add(required(more, "more").profile); });
}

double bp_profile_multiply_adds(const bp_profile* profile) {
  return profile == nullptr ? 0 : profile->profile.multiply_adds();
}

bp_status bp_profile_report(const bp_profile* profile, bp_format format, double untraced_ms,
                            char** text) {
  return guard([&] {
    constexpr size_t kShown = 20;
    char*& result = required(text, "text");
    const bp::Profile& own = required(profile, "profile").profile;
    if (format < BP_FORMAT_SUMMARY || format > BP_FORMAT_NODES)
      bp::fail(BP_INVALID, "a profile has no format ", format);
    if (!(untraced_ms >= 0)) bp::fail(BP_INVALID, "untraced_ms must be 0 or more");
    result =
        bp::to_text(format == BP_FORMAT_JSON
                        ? own.json(untraced_ms)
                        : own.text(untraced_ms, format == BP_FORMAT_NODES ? SIZE_MAX : kShown));
  });
}
