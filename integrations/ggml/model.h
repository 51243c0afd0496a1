#pragma once

#include <deque>
#include <memory>

#include "integrations/ggml/device.h"
#include "integrations/ggml/mixture.h"

namespace libpager::ggml {

// The weights that one load maps on one device, and their vbar. Its buffers keep it alive.
class Model {
 public:
  // A load makes all its buffers first, and then puts tensors in them.
  static ggml_backend_buffer_t MapBuffer(Device& device, void* start, size_t bytes);
  // The one that this thread has loaded last, if it is still there.
  static std::shared_ptr<Model> Latest(Device& device);

  explicit Model(Device& device) : device_(device) {}
  ~Model();

  // The rest is called under the device's mutex.
  void Open();  // Unless it is open.
  pager::Vbar& vbar() { return *vbar_; }
  Mixture& mixture() { return *mixture_; }
  // How many bytes of it may be pinned together. None, if that could hold up a stream of them.
  uint64_t BatchBytes(bool holds_all) const;

 private:
  void Add(ggml_tensor& tensor);
  pager::Model Declare();
  void RequireRoom(uint64_t limit, uint64_t bytes) const;
  void Close();
  void Report() const;

  Device& device_;
  std::deque<Weight> weights_;
  uint64_t bytes_ = 0;  // Once it has joined the device.
  uint64_t dense_bytes_ = 0;
  std::optional<pager::Vbar> vbar_;
  std::optional<Mixture> mixture_;
};

}  // namespace libpager::ggml
