// One run of a kernel, with its own copy of all that the call passed, so that it can happen later.
#pragma once

#include <list>

#include "memory.hpp"
#include "settings.hpp"

namespace sim {

class Launch {
 public:
  /// Fails if a buffer is not the device's, or if an output shares memory with another tensor.
  Launch(const bp::Call& call, const Settings& settings, Memory& memory, int device);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() = default;

  /// Whether an output's shape depends on data, so that the call must still be open.
  bool needs_call() const;
  /// `call` may be null unless needs_call().
  void run(const Reference& reference, const bp::Call* call);

 private:
  struct Tensor {
    bp_value value;  ///< Its buffer is a host pointer while the kernel runs.
    bp::Shape shape;
    void* buffer = nullptr;  ///< The device's handle; null for a tensor in host memory.
    size_t offset = 0;
    std::shared_ptr<uint8_t> bytes;
    bool written = false;
    bool inner = false;  ///< It passes between the nodes of a group, and has no buffer.
  };

  template <class T>
  const T* keep(const T* first, size_t count);
  const char* keep(const char* text);
  const bp_attribute* keep(const bp_attribute& attribute);
  const bp_node* keep(const bp_node& node);
  void describe(Tensor& tensor, const bp_value& value);
  void map(Tensor& tensor);
  void check_overlaps() const;
  void misbehave(bp::Node node, Fault fault);

  const Settings& settings_;
  Memory& memory_;
  int device_;
  std::list<std::vector<uint8_t>> kept_;
  std::vector<Tensor> tensors_;
  bp_graph graph_;
};

}  // namespace sim
