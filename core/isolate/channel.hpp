// Messages and descriptors over a socket. Nothing here raises SIGPIPE.
#pragma once

#include <functional>

#include "isolate/message.hpp"
#include "output/descriptor.hpp"

namespace bp::isolate {

/// The other end is gone.
struct Closed : std::exception {};

/// Two connected sockets, closed on exec. Throws if the system has none to give.
std::pair<int, int> socket_pair(int type);
/// As sendmsg and recvmsg, with one descriptor or -1.
ssize_t send_with(int socket, std::span<const std::string_view> parts, int descriptor, int flags);
ssize_t receive_with(int socket, std::span<char> bytes, int& descriptor);

/// For one thread at a time. After an exception it is of no further use.
class Channel {
 public:
  /// Returns when the socket is ready for these events of `poll`, or throws. Without one, the
  /// channel blocks, and takes descriptors.
  using Wait = std::function<void(short events)>;

  /// Closes the socket when it goes.
  explicit Channel(int socket) : socket_(socket) {}

  int socket() const { return socket_.get(); }
  void send(const Message& message, const Wait& wait = {}, int descriptor = -1);
  /// Returns the descriptor that came with the message, or -1.
  int receive(Words& words, const Wait& wait = {});

 private:
  void receive_all(void* to, size_t size, const Wait& wait, int& descriptor);

  Descriptor socket_;
};

}  // namespace bp::isolate
