// One channel's thread in the child.
#pragma once

#include "child/session.hpp"
#include "isolate/channel.hpp"

namespace bp::isolate {

class Server {
 public:
  Server(Session& session, int socket) : session_(session), channel_(socket) {}

  /// Answers requests until the channel closes.
  void run();
  /// Asks the host for a service, and answers the requests that it makes meanwhile. The result
  /// reads `words`. Throws the service's failure.
  Reader ask(const Message& question, Words& words);

  Session& session() const { return session_; }
  Progress& progress() const { return *progress_; }

 private:
  /// Deals with one message, unless it is an answer, and returns whether it is.
  bool take_message(Words& words);
  void respond(Kind kind, Reader& request);
  void perform(Kind kind, Reader& request, Message& reply);

  Session& session_;
  Channel channel_;
  Progress* progress_ = nullptr;
};

}  // namespace bp::isolate
