#include "ort_provider/provider.hpp"

#include <array>

#include "ort_provider/part.hpp"
#include "ort_provider/partition.hpp"
#include "ort_provider/settings.hpp"

namespace backplane::ort {
namespace {

void log(const Host& host, const OrtLogger* logger, bp_log_level level, const char* text) noexcept {
  constexpr std::array kLevels{ORT_LOGGING_LEVEL_VERBOSE, ORT_LOGGING_LEVEL_INFO,
                               ORT_LOGGING_LEVEL_WARNING, ORT_LOGGING_LEVEL_ERROR};
  const OrtLoggingLevel severity = kLevels[std::clamp<size_t>(level, 0, kLevels.size() - 1)];
  host->ReleaseStatus(host->Logger_LogMessage(logger, severity, text, "backplane", 0, ""));
}

/// What the host calls to run one part.
struct Kernel : OrtNodeComputeInfo {
  Kernel(const Host& owner, const OrtLogger* sink, const Settings& session,
         std::unique_ptr<Part> made)
      : OrtNodeComputeInfo{}, host(owner), logger(sink), settings(session), part(std::move(made)) {
    ort_version_supported = kApiVersion;
    // The first call after every graph has been compiled.
    CreateState = [](OrtNodeComputeInfo* info, OrtNodeComputeContext*, void** state) {
      const auto& self = *static_cast<Kernel*>(info);
      *state = nullptr;
      OrtStatus* status = guarded(self.host, [&] { self.settings.check_all_used(); });
      // The host drops the message of this call.
      if (status != nullptr) {
        log(self.host, self.logger, BP_LOG_ERROR, self.host->GetErrorMessage(status));
      }
      return status;
    };
    Compute = [](OrtNodeComputeInfo* info, void*, OrtKernelContext* context) {
      const auto& self = *static_cast<Kernel*>(info);
      return guarded(self.host, [&] { self.part->run(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  }

  const Host& host;
  const OrtLogger* logger;
  const Settings& settings;
  std::unique_ptr<Part> part;
};

/// The host does not hold a body to its declared sizes, which are often those of one iteration.
void forget_sizes(Graph& body) {
  for (auto& [name, value] : body.values) {
    if (value.shape) std::ranges::fill(*value.shape, -1);
  }
}

class Provider : public OrtEp {
 public:
  Provider(const Host& host, const OrtSessionOptions* session, const OrtLogger* logger)
      : OrtEp{},
        host_(host),
        logger_(logger),
        settings_(host, session),
        runtime_(settings_.for_runtime(), [this](bp_log_level level, const char* message) {
          log(host_, logger_, level, message);
        }) {
    check_devices();
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEp*) noexcept { return kProviderName; };
    GetCapability = [](OrtEp* ep, const OrtGraph* graph, OrtEpGraphSupportInfo* support) noexcept {
      const auto& self = *static_cast<Provider*>(ep);
      return guarded(self.host_, [&] { self.claim(graph, support); });
    };
    Compile = [](OrtEp* ep, const OrtGraph** graphs, const OrtNode** fused, size_t count,
                 OrtNodeComputeInfo** kernels, OrtNode**) noexcept {
      auto& self = *static_cast<Provider*>(ep);
      return guarded(self.host_, [&] {
        for (size_t i = 0; i < count; ++i) kernels[i] = self.compile(graphs[i], fused[i]);
      });
    };
    // They go with the provider, also those of a call that failed midway.
    ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo**, size_t) noexcept {};
  }

 private:
  void note(const std::string& text) const { log(host_, logger_, BP_LOG_INFO, text.c_str()); }

  /// Otherwise a wrong device would fail every plan, and leave the model to the host.
  void check_devices() const {
    Graph graph;
    graph.opset = 1;
    graph.values["x"].dtype = graph.values["y"].dtype = BP_F32;
    Node& node = graph.nodes.emplace_back();
    node.op = "Identity";
    node.inputs = node.reads = {"x"};
    node.outputs = {"y"};
    runtime_.plan(build_model(graph, NodeIds{0}, node.outputs));
  }

  Graph read(const OrtGraph* source) const {
    Graph graph = read_graph(host_, source);
    if (host_.get<const OrtNode*>(&OrtApi::Graph_GetParentNode, source) != nullptr) {
      forget_sizes(graph);
    }
    return graph;
  }

  void claim(const OrtGraph* source, OrtEpGraphSupportInfo* support) const {
    // Bodies are offered first, and one with a fused node in it could not be taken with its owner.
    const std::optional<Graph> parent = read_parent(host_, source);
    if (parent && !partition(*parent, runtime_).parts.empty()) return;

    const Graph graph = read(source);
    const Partition chosen = partition(graph, runtime_);
    for (const NodeIds& part : chosen.parts) {
      std::vector<const OrtNode*> nodes;
      for (const size_t id : part) nodes.push_back(graph.nodes[id].source);
      const OrtNodeFusionOptions keep_weights{kApiVersion, false};
      host_.check(host_->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(
          support, nodes.data(), nodes.size(), &keep_weights));
    }
    for (size_t id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph.nodes[id];
      if (chosen.reasons[id].empty() || node.domain == kProviderName) continue;
      note("Backplane leaves " + node.op + " '" + node.name +
           "' to the host: " + chosen.reasons[id]);
    }
  }

  Kernel* compile(const OrtGraph* source, const OrtNode* fused) {
    const Names inputs =
        read_names(host_, host_.list<const OrtValueInfo*>(&OrtApi::Node_GetNumInputs,
                                                          &OrtApi::Node_GetInputs, fused));
    const Names outputs =
        read_names(host_, host_.list<const OrtValueInfo*>(&OrtApi::Node_GetNumOutputs,
                                                          &OrtApi::Node_GetOutputs, fused));
    Graph graph = read(source);
    for (const Node& node : graph.nodes) {
      if (node.obstacle.empty()) continue;
      throw Error(BP_FAILED, "cannot compile '" + node.name + "': " + node.obstacle);
    }
    Options options = settings_.for_part(graph, outputs);
    auto part = std::make_unique<Part>(host_, runtime_, std::move(graph), inputs, outputs,
                                       std::move(options));
    const std::string name = host_.get<const char*>(&OrtApi::Node_GetName, fused);
    note("Backplane runs " + name + ":\n" + part->summary());
    return kernels_
        .emplace_back(std::make_unique<Kernel>(host_, logger_, settings_, std::move(part)))
        .get();
  }

  const Host& host_;
  const OrtLogger* logger_;
  Settings settings_;
  Runtime runtime_;
  std::vector<std::unique_ptr<Kernel>> kernels_;
};

}  // namespace

OrtEp* create_provider(const Host& host, const OrtSessionOptions* session,
                       const OrtLogger* logger) {
  return new Provider(host, session, logger);
}

void release_provider(OrtEp* provider) noexcept { delete static_cast<Provider*>(provider); }

}  // namespace backplane::ort
