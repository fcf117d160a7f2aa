// What the host and a plugin's process say to each other.
//
// The child starts with one socket, for control. Over it the host sends further sockets, called
// channels, and the child sends notes. Each channel has a thread in the child, and carries one
// request at a time. Before `done`, the child may ask for services of bp_host, and before its
// `answer` to one the host may make further requests.
//
// A handle is a number that means something only in the child. The host never follows one.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace bp::isolate {

/// The child's first argument. Change it with anything in this folder that changes a message.
constexpr char kProtocol[] = "backplane-isolate-1";
constexpr int kControlDescriptor = 3;

/// A message's first word. The comments list its fields, and after "->" those of the reply.
enum class Kind : uint64_t {
  // From the host, with no reply.
  map,     ///< A shared file's id, size and constancy, with its descriptor.
  unmap,   ///< Its id.
  attach,  ///< The place of this channel's Progress.
  answer,  ///< To a service: status, message, results.

  // Requests. A "listed device" is its number and its id; the nominal one has the number kNominal.
  load,               ///< Path, threads, options -> fault, or else tables.
  list,               ///< -> fault, or else devices.
  open,               ///< Listed device -> handle.
  close,              ///< Device.
  alloc,              ///< Device, bytes -> handle.
  free,               ///< Device, buffer.
  available,          ///< Device -> bytes.
  create_queue,       ///< Device -> handle.
  destroy_queue,      ///< Device, queue.
  await_event,        ///< Device, event.
  release_event,      ///< Device, event.
  release_recording,  ///< Device, recording.
  plan,               ///< Pass, kernel, listed device, nodes, values.
  prepare,            ///< Device, kernel, nodes, values -> handle.
  specialize,         ///< Prepared state, values -> handle, scratch bytes.
  release,            ///< State.
  work,               ///< Ending, device, queue, steps -> the event or the recording.
  stop,               ///< Destroys the plugin. The child then exits.

  // From the child.
  done,       ///< Status, message, results.
  constant,   ///< Value -> buffer.
  packed,     ///< Value.
  reuse,      ///< Output, input, how.
  output,     ///< Value, dtype, rank, shape -> in `run`, the value.
  propose,    ///< Nodes, kernel, slots.
  cache_get,  ///< Scope, name -> blob.
  cache_put,  ///< Scope, name, blob.
};

constexpr uint64_t kNominal = UINT64_MAX;

enum class Pass : uint64_t { check, infer, group, claim };

/// One call on a queue.
enum class Step : uint64_t {
  run,     ///< States, whether the host's call is still open, any other nodes, values, scratch.
  copy,    ///< Device and buffer to, device and buffer from, bytes.
  wait,    ///< Event.
  replay,  ///< Recording.
};

/// What follows the steps of a `work` request.
enum class Ending : uint64_t {
  none,
  finish,   ///< Waits for the queue, even if a step has failed.
  record,   ///< Records an event.
  capture,  ///< The steps are captured instead of done.
};

/// How a buffer is sent.
enum class Where : uint64_t {
  handle,  ///< A device's buffer or null, and an offset.
  shared,  ///< A shared file's id, and an offset.
  here,    ///< The bytes themselves.
};

/// Bits for the optional slots that a kernel, a row or a plugin has.
enum Slot : uint64_t {
  kCheck = 1,
  kSpecialize = 2,
  kInfer = 4,
  kGroup = 8,
  kClaim = 16,
  kMemory = 32,
  kAvailable = 64,
  kQueues = 128,
  kCapture = 256,
  kNominalDevice = 512,
};

/// In shared memory, during a `work` request.
struct Progress {
  std::atomic<uint64_t> begun;  ///< How many steps, the ending being one more.
  /// The terms of the host's run, as in RunControl.
  size_t threads;
  size_t level;
  int32_t cancel;
};

/// The start of a packet from the child on the control socket.
struct Note {
  enum Type : int32_t { kLog, kSignal, kExit };
  static constexpr size_t kLongestText = 16384;

  int32_t type;
  int32_t number;  ///< A log level, which text follows, a signal, or an exit status.
};

}  // namespace bp::isolate
