#pragma once

#include <ggml-cpp.h>

#include "integrations/ggml/device.h"

namespace libpager::ggml {

// A stream for pins, and events that order it with a back end's, which ggml shows to nobody. On
// the host device both are the calling thread.
class Bridge {
 public:
  Bridge(const Device& device, ggml_backend_t stock);
  ~Bridge();
  Bridge(const Bridge&) = delete;
  Bridge& operator=(const Bridge&) = delete;

  void* stream() const { return stream_; }

  // Holds this stream back behind what the back end has queued.
  void Follow();
  // Holds the back end back behind this stream.
  void Lead();

 private:
  struct Driver;
  static const Driver& DriverOf(const Device& device);

  ggml_backend* const stock_;
  const Driver* driver_ = nullptr;
  ggml_backend_event_ptr event_;
  void* stream_ = nullptr;
};

}  // namespace libpager::ggml
