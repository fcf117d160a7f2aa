// What the child tells the host unasked.
#pragma once

#include <backplane/plugin.h>

namespace bp::isolate {

/// A LogCallback. `user` is the Session. A message is dropped if the host is not there to read it,
/// and many are waiting.
void note_log(void* user, bp_log_level level, const char* message);
/// From now on, tells the host of a fatal signal or an exit. A host that ignores SIGCHLD may have
/// no other way to learn it.
void note_the_end();

}  // namespace bp::isolate
