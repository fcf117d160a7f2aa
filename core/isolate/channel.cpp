#include "isolate/channel.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <system_error>

#include "base/error.hpp"

namespace bp::isolate {
namespace {

/// A word with the message's length comes first. Its high bits show up a stray write at once.
constexpr uint64_t kMark = uint64_t{0xB9AC5E17} << 32U;
constexpr uint64_t kMostWords = UINT32_MAX;
constexpr size_t kFirstRead = size_t{1} << 15U;  ///< In words.

struct Rights {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

}  // namespace

std::pair<int, int> socket_pair(int type) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data());
  for (int& end : ends) end = above_standard_streams(end);
  if (ends[0] >= 0 && ends[1] >= 0) return {ends[0], ends[1]};
  const int error = errno;
  for (const int end : ends) Descriptor(end).close();
  fail(BP_UNAVAILABLE,
       "cannot connect to a plugin's process: ", std::generic_category().message(error));
}

ssize_t send_with(int socket, std::span<const std::string_view> parts, int descriptor, int flags) {
  std::array<iovec, 2> pieces{};
  msghdr header{};
  header.msg_iov = pieces.data();
  for (const std::string_view part : parts)
    pieces.at(header.msg_iovlen++) = {const_cast<char*>(part.data()), part.size()};
  Rights rights;
  if (descriptor >= 0) {
    header.msg_control = rights.bytes.data();
    header.msg_controllen = rights.bytes.size();
    cmsghdr* item = CMSG_FIRSTHDR(&header);
    item->cmsg_len = CMSG_LEN(sizeof descriptor);
    item->cmsg_level = SOL_SOCKET;
    item->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(item), &descriptor, sizeof descriptor);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, flags | MSG_NOSIGNAL));
}

ssize_t receive_with(int socket, std::span<char> bytes, int& descriptor) {
  iovec piece{bytes.data(), bytes.size()};
  Rights rights;
  msghdr header{};
  header.msg_iov = &piece;
  header.msg_iovlen = 1;
  header.msg_control = rights.bytes.data();
  header.msg_controllen = rights.bytes.size();
  const ssize_t count = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (const cmsghdr* item = count > 0 ? CMSG_FIRSTHDR(&header) : nullptr)
    std::memcpy(&descriptor, CMSG_DATA(item), sizeof descriptor);
  return count;
}

void Channel::send(const Message& message, const Wait& wait, int descriptor) {
  const Words& words = message.words();
  if (words.size() > kMostWords) throw std::bad_alloc();
  const uint64_t length = kMark | words.size();
  std::array<std::string_view, 2> parts{
      {{reinterpret_cast<const char*>(&length), sizeof length},
       {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]}}};
  while (!parts[1].empty()) {
    const ssize_t sent = send_with(socket(), parts, descriptor, wait ? MSG_DONTWAIT : 0);
    if (sent < 0) {
      if (errno != EAGAIN || !wait) throw Closed();
      wait(POLLOUT);
      continue;
    }
    descriptor = -1;
    const size_t of_length = std::min<size_t>(sent, parts[0].size());
    parts[0].remove_prefix(of_length);
    parts[1].remove_prefix(sent - of_length);
  }
}

void Channel::receive_all(void* to, size_t size, const Wait& wait, int& descriptor) {
  for (std::span rest(static_cast<char*>(to), size); !rest.empty();) {
    const ssize_t count = wait ? recv(socket(), rest.data(), rest.size(), MSG_DONTWAIT)
                               : receive_with(socket(), rest, descriptor);
    if (count > 0) {
      rest = rest.subspan(count);
      continue;
    }
    if (count == 0 || errno != EAGAIN || !wait) throw Closed();
    wait(POLLIN);
  }
}

int Channel::receive(Words& words, const Wait& wait) {
  int descriptor = -1;
  uint64_t length = 0;
  if (wait) wait(POLLIN);
  receive_all(&length, sizeof length, wait, descriptor);
  if ((length & ~kMostWords) != kMark) throw Malformed();
  length &= kMostWords;
  words.clear();
  // Memory is taken as the words arrive, not on the word of the length.
  for (size_t have = 0; have < length; have = words.size()) {
    words.resize(std::min<uint64_t>(length, std::max(kFirstRead, 2 * have)));
    receive_all(&words[have], (words.size() - have) * sizeof words[0], wait, descriptor);
  }
  return descriptor;
}

}  // namespace bp::isolate
