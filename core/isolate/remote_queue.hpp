// A queue of an isolated device. It gathers calls, and sends them together when the core waits.
#pragma once

#include "isolate/handles.hpp"
#include "isolate/staging.hpp"

namespace bp::isolate {

struct RemoteEvent {
  std::shared_ptr<Connection> child;
  /// Nothing if the work was done by the time that it was recorded.
  std::optional<uint64_t> handle;
  std::shared_ptr<Staging> staging;
  std::string latest;  ///< The last kernel before it.
  uint64_t stretch = 0;
};

/// For errors. Queued work is done later, and only the plugin could say whose it was.
std::string while_queued(const std::string& latest);

/// For one thread at a time. Once a call has failed, so does everything up to the next `finish` or
/// `record`: the core has taken that call for a success.
class RemoteQueue {
 public:
  explicit RemoteQueue(const RemoteDevice& device);
  RemoteQueue(const RemoteQueue&) = delete;
  RemoteQueue& operator=(const RemoteQueue&) = delete;
  ~RemoteQueue();

  void run(const bp_call& call);
  void copy(const bp_address& to, const bp_address& from, size_t bytes);
  void wait(const RemoteEvent& event);
  std::unique_ptr<RemoteEvent> record();
  /// During any call but a wait, the core holds a device that is not concurrent. The application
  /// is then not asked whether to stop.
  void finish(bool in_a_call);

  void begin_capture();
  /// Returns the recording's handle.
  uint64_t end_capture();
  void replay(uint64_t recording);

 private:
  /// For errors.
  struct Call {
    const char* doing;
    const RemoteState* kernel = nullptr;
  };

  template <class Write>
  void add(Call call, const Write& write);
  void stage(std::vector<Staging::Range>& ranges);
  void put_host(Message& message, const Staging::Range& range);
  void put_value(Message& message, const bp_value& value);
  std::string when(size_t begun) const;
  /// `open` is the last call, if the core is still in it. Returns the ending's result.
  uint64_t send(Ending ending, bool in_a_call, const bp_call* open = nullptr);
  /// The same, but a failure is also kept.
  void flush(Ending ending, const bp_call* open = nullptr);

  const RemoteDevice& device_;
  uint64_t handle_ = 0;
  Message batch_{Kind::work};
  std::vector<Call> calls_;
  std::shared_ptr<Staging> staging_;
  std::vector<Staging::Range> ranges_;  ///< Kept, so that a call allocates nothing.
  std::string latest_;                  ///< The last kernel that was sent.
  bool capturing_ = false;
  bool child_is_busy_ = false;
  std::exception_ptr failure_;
};

}  // namespace bp::isolate
