// The host's side of one plugin's process: requests, their time limit, and the process's end.
#pragma once

#include <chrono>

#include "abi/host.hpp"
#include "isolate/message.hpp"

namespace bp::isolate {

/// For each call of a plugin; 0 for none. Throws for a bad value.
std::chrono::seconds read_timeout(const Options& options);

/// What goes with a request.
struct Exchange {
  /// For an error: "while preparing 'c1' (Conv)". It is told how many steps had begun.
  std::function<std::string(size_t begun)> when;
  /// Reads the results of a success.
  std::function<void(Reader& results)> read = {};
  /// Gives a service. Without it, asking for one breaks the protocol.
  std::function<void(Kind service, Reader& arguments, Message& answer)> serve = {};
  size_t steps = 0;        ///< Of a `work` request. Each has the whole time limit.
  bool stoppable = false;  ///< Whether it heeds PollWhileWaiting.
};

/// For Exchange::when. The text must outlive the result.
std::function<std::string(size_t)> during(const char* text);

/// Thread-safe. Once the process has ended, or in a fork of the host, every request fails.
class Connection {
 public:
  /// Starts `program`, which has no plugin yet. `name` is for errors.
  Connection(const std::string& program, std::string name, std::shared_ptr<Host> host);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// Before the object is shared.
  void rename(std::string name) { name_ = std::move(name); }
  /// Throws the plugin's Error. If the process ends, hangs or breaks the protocol, it is lost, and
  /// the Error is BP_UNAVAILABLE.
  void request(const Message& message, const Exchange& exchange);
  /// The same for a request with one result.
  uint64_t request_word(const Message& message, const char* when);
  /// The same for a call that cannot fail. A loss is logged, and shows at the next request.
  void release(Kind kind, std::initializer_list<uint64_t> handles, const char* when) noexcept;
  /// Empty while the process lives.
  std::string loss();
  Host& host() const { return *host_; }

 private:
  struct Line;
  struct Live;
  class Turn;

  std::shared_ptr<Live> live();
  /// Ends the process, and returns the loss. An empty `how` is read from its status.
  std::string lose(std::string_view how, const std::string& when);

  std::string name_;
  std::shared_ptr<Host> host_;
  std::chrono::seconds timeout_;
  std::string hung_;  ///< Made ahead, so that ending the process needs no memory.
  uint32_t depth_ = fork_depth();
  LeafMutex mutex_;  ///< Guards the next, and its idle lines.
  std::shared_ptr<Live> live_;
  CallMutex ending_;  ///< Guards the rest.
  std::string how_;
  std::string when_;
};

}  // namespace bp::isolate
