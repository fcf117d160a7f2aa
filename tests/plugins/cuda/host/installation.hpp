// Faults in how NVIDIA's libraries were loaded. They show when a test loads files of the real names
// that lead to the stand-in; see test_libraries.py.
#pragma once

namespace host_cuda {

/// Whether parts of cuDNN have been loaded from more than one folder.
bool cudnn_is_mixed();
/// Whether NVRTC is loaded, and would not find its builtins by their name.
bool nvrtc_lacks_builtins();

}  // namespace host_cuda
