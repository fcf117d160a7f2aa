// The execution provider of one session.
#pragma once

#include "ort_provider/host.hpp"

namespace backplane::ort {

/// Throws for a bad option. The host and the logger must outlive the provider.
OrtEp* create_provider(const Host& host, const OrtSessionOptions* session, const OrtLogger* logger);
void release_provider(OrtEp* provider) noexcept;

}  // namespace backplane::ort
