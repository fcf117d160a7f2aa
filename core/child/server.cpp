#include "child/server.hpp"

#include <cstdlib>

#include "base/error.hpp"
#include "child/devices.hpp"
#include "child/kernels.hpp"
#include "child/work.hpp"

namespace bp::isolate {
namespace {

constexpr size_t kKeptWords = size_t{1} << 20U;

}  // namespace

void Server::run() {
  try {
    for (Words words; !take_message(words);) {
      if (words.capacity() > kKeptWords) words = Words();
    }
  } catch (const Closed&) {  // NOLINT(bugprone-empty-catch): the host has no more to say here.
  }
}

Reader Server::ask(const Message& question, Words& words) {
  channel_.send(question);
  while (!take_message(words)) {
  }
  Reader answer(words);
  answer.word();
  read_status(answer);
  return answer;
}

bool Server::take_message(Words& words) {
  const int descriptor = channel_.receive(words);
  Reader message(words);
  const auto kind = message.as<Kind>();
  if (kind == Kind::map) {
    session_.map(message, descriptor);
  } else if (kind == Kind::unmap) {
    session_.unmap(message.word());
  } else if (kind == Kind::attach) {
    progress_ = static_cast<Progress*>(read_buffer(message, session_.files()).buffer);
  } else if (kind != Kind::answer) {
    respond(kind, message);
  }
  return kind == Kind::answer;
}

void Server::respond(Kind kind, Reader& request) {
  Message reply(Kind::done);
  const auto refuse = [&](bp_status status, const char* message) {
    reply.restart(1);
    reply.put(status).put_text(message);
  };
  ++session_.requests;
  try {
    perform(kind, request, reply.put(BP_OK).put_text(""));
  } catch (const Error& error) {
    refuse(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    refuse(BP_OUT_OF_MEMORY, "the plugin's process is out of memory");
  } catch (const std::exception& error) {
    refuse(BP_FAILED, error.what());
  }
  --session_.requests;
  channel_.send(reply);
  // As a program does, so that the plugin's libraries can tidy up.
  if (kind == Kind::stop) std::exit(EXIT_SUCCESS);
}

void Server::perform(Kind kind, Reader& request, Message& reply) {
  switch (kind) {
    case Kind::load: return session_.load(request, reply);
    case Kind::list: return session_.list(reply);
    case Kind::stop: return session_.destroy();
    case Kind::open: return open_device(session_, request, reply);
    case Kind::plan: return plan(*this, request);
    case Kind::prepare: return prepare(*this, request, reply);
    case Kind::specialize: return specialize(*this, request, reply);
    case Kind::release: return release(request);
    case Kind::work: return work(*this, request, reply);
    default: return use_device(session_.plugin(), kind, request, reply);
  }
}

}  // namespace bp::isolate
