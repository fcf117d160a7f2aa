// The proxy: a plugin whose every slot passes the call on to the real one, in a child process.
#pragma once

#include <deque>

#include "abi/plugin.hpp"
#include "isolate/handles.hpp"

namespace bp::isolate {

class RemotePlugin final : public Proxy {
 public:
  /// A process, and which of this plugin's it is, from 1.
  struct Started {
    std::shared_ptr<Connection> child;
    uint64_t generation = 0;
  };

  /// Starts `program`, and has it load the file. `name` serves until the plugin has told its own.
  /// Throws a PluginFault.
  RemotePlugin(std::string program, std::string path, std::string name, std::shared_ptr<Host> host);

  const bp_plugin& table() const override { return table_; }
  std::vector<std::string_view> build_id() const override { return build_id_; }
  std::string loss(void* device) const override { return remote(device).child->loss(); }
  bp_status finish(void* queue) const override;

  /// The latest process, or a new one if that is lost.
  Started running();
  /// Throws a PluginFault.
  std::span<const bp_device_info* const> enumerate();
  /// Writes a listed device, or the nominal one, given a copy of its description.
  void put_device(Message& message, const bp_device_info& info) const;
  bool has(Slot slot) const { return (slots_ & slot) != 0; }

 private:
  /// Sets `tables` to the child's description of the plugin, and has `read` read it there.
  std::shared_ptr<Connection> start(Words& tables, const std::function<void(Reader&)>& read) const;
  void read_tables(Reader& reader);
  void read_op(Reader& reader);

  std::string program_;
  std::string path_;
  std::string name_;
  std::shared_ptr<Host> host_;

  // The tables point into the words that described them.
  Words described_;
  uint64_t slots_ = 0;
  std::vector<std::string_view> build_id_;
  std::vector<const char*> options_;
  std::deque<bp_kernel> kernels_;
  std::deque<bp_op> rows_;
  std::vector<const bp_op*> ops_;
  bp_device_info nominal_{};
  bp_devices devices_{};
  bp_memory memory_{};
  bp_plugin table_{};

  // Fixed once the devices have been listed.
  Words listing_;
  std::deque<bp_device_info> listed_;
  std::vector<const bp_device_info*> list_;

  CallMutex starting_;  ///< Guards the next.
  Started latest_;
};

inline RemotePlugin& remote_plugin(void* instance) { return *static_cast<RemotePlugin*>(instance); }

}  // namespace bp::isolate
