#include "isolate/remote_plugin.hpp"

#include "isolate/device_slots.hpp"
#include "isolate/kernel_slots.hpp"
#include "isolate/remote_queue.hpp"

namespace bp::isolate {
namespace {

constexpr size_t kMaxEntries = 65536;

/// Makes a request whose results begin with a fault, and keeps the words that follow. `read`, which
/// may throw Malformed, sees them there. Throws the fault, or a loss as one.
void request_tables(Connection& child, const Message& message, const char* when, Words& words,
                    const std::function<void(Reader&)>& read) {
  std::optional<PluginFault> fault;
  const auto take = [&](Reader& results) {
    const auto state = PluginState(results.at_most(static_cast<uint64_t>(PluginState::failed)));
    if (state != PluginState::ready) {
      const bool blames_options = results.as<bool>();
      fault.emplace(state, escape_controls(results.text()), blames_options);
      return;
    }
    words.assign(results.rest().begin(), results.rest().end());
    Reader kept(words);
    read(kept);
  };
  try {
    child.request(message, {during(when), take});
  } catch (const Error& error) {
    if (child.loss().empty()) throw;
    throw PluginFault{PluginState::crashed, error.what()};
  }
  if (fault) throw PluginFault(*fault);
}

bp_device_info read_device(Reader& reader) {
  bp_device_info info{};
  info.size = sizeof info;
  info.id = reader.text();
  info.description = reader.text();
  info.priority = reader.as<int32_t>();
  info.traits = reader.as<uint32_t>();
  info.dtypes = reader.word();
  info.memory_total = reader.word();
  info.ordinal = reader.as<int32_t>();
  // It has no `dlpack_type`: its buffers mean nothing to the libraries of this process.
  return info;
}

const void* extension(void* instance, const char* name) {
  const bool capture = std::string_view(name) == BP_EXTENSION_CAPTURE;
  return capture && remote_plugin(instance).has(kCapture) ? &kCaptureSlots : nullptr;
}

}  // namespace

RemotePlugin::RemotePlugin(std::string program, std::string path, std::string name,
                           std::shared_ptr<Host> host)
    : program_(std::move(program)),
      path_(std::move(path)),
      name_(std::move(name)),
      host_(std::move(host)) {
  latest_ = {start(described_, [this](Reader& reader) { read_tables(reader); }), 1};
  name_ = table_.name;
  latest_.child->rename(name_);
}

std::shared_ptr<Connection> RemotePlugin::start(Words& tables,
                                                const std::function<void(Reader&)>& read) const {
  auto child = std::make_shared<Connection>(program_, name_, host_);
  Message message(Kind::load);
  message.put_text(path_).put(host_->pool.workers(), host_->options.size());
  for (const auto& [key, value] : host_->options) message.put_text(key).put_text(value);
  request_tables(*child, message, "while loading", tables, read);
  return child;
}

void RemotePlugin::read_tables(Reader& reader) {
  table_.size = sizeof table_;
  table_.abi_major = BP_ABI_MAJOR;
  table_.abi_minor = BP_ABI_MINOR;
  table_.instance = this;
  table_.name = reader.text();
  table_.version = reader.text();
  slots_ = reader.word();
  for (size_t left = reader.count(); left > 0; --left) build_id_.push_back(reader.bytes());
  table_.num_options = reader.at_most(kMaxEntries);
  while (options_.size() < table_.num_options) options_.push_back(reader.text());
  table_.options = options_.data();
  table_.num_ops = reader.at_most(kMaxEntries);
  while (ops_.size() < table_.num_ops) read_op(reader);
  table_.ops = ops_.data();
  if (has(kGroup)) table_.group = remote_group;
  if (has(kClaim)) table_.claim = remote_claim;
  devices_ = kDeviceSlots;
  if (has(kNominalDevice)) devices_.nominal = &(nominal_ = read_device(reader));
  table_.devices = &devices_;
  memory_ = kMemorySlots;
  if (!has(kAvailable)) memory_.available = nullptr;
  if (has(kMemory)) table_.memory = &memory_;
  table_.queues = &kQueueSlots;
  table_.extension = extension;
}

void RemotePlugin::read_op(Reader& reader) {
  bp_op& row = rows_.emplace_back();
  row.size = sizeof row;
  row.domain = reader.text();
  row.name = reader.text();
  row.version = reader.as<int32_t>();
  row.flags = reader.as<uint32_t>();
  const std::span dtypes = reader.array<bp_dtypes>();
  row.num_dtypes = dtypes.size();
  row.dtypes = dtypes.data();
  row.host_inputs = reader.word();
  row.overwritable_inputs = reader.word();
  const uint64_t slots = reader.word();
  row.kernel = &kernels_.emplace_back(remote_kernel(0, ops_.size(), slots));
  if ((slots & kInfer) != 0) row.infer = remote_infer;
  ops_.push_back(&row);
}

RemotePlugin::Started RemotePlugin::running() {
  const std::lock_guard lock(starting_);
  if (latest_.child->loss().empty()) return latest_;
  try {
    Words tables;
    std::shared_ptr<Connection> child = start(tables, [](Reader& /*tables*/) {});
    if (tables != described_) {
      fail(BP_UNAVAILABLE, "the plugin ", quote(name_), " has changed since the runtime was made");
    }
    latest_ = {std::move(child), latest_.generation + 1};
  } catch (const PluginFault& fault) {
    fail(BP_UNAVAILABLE, "the plugin ", quote(name_), " cannot start again: ", fault.what());
  }
  return latest_;
}

std::span<const bp_device_info* const> RemotePlugin::enumerate() {
  const auto read = [this](Reader& reader) {
    listed_.clear();
    for (size_t left = reader.at_most(kMaxEntries); left > 0; --left)
      listed_.push_back(read_device(reader));
  };
  try {
    request_tables(*running().child, Message(Kind::list), "while listing its devices", listing_,
                   read);
  } catch (const Error& error) {
    if (error.status() != BP_UNAVAILABLE) throw;
    throw PluginFault{PluginState::crashed, error.what()};
  }
  list_.clear();
  for (const bp_device_info& info : listed_) list_.push_back(&info);
  return list_;
}

void RemotePlugin::put_device(Message& message, const bp_device_info& info) const {
  uint64_t number = kNominal;
  for (size_t i = 0; info.id != nominal_.id && i < list_.size(); ++i) {
    if (list_[i]->id == info.id) number = i;
  }
  message.put(number).put_text(info.id);
}

bp_status RemotePlugin::finish(void* queue) const {
  return as_status([&] { static_cast<RemoteQueue*>(queue)->finish(false); });
}

}  // namespace bp::isolate
