#pragma once

#include <vector>

#include "libpager/base/log.h"
#include "libpager/device/fence.h"
#include "libpager/preload/block.h"

namespace libpager::preload {

// What the shim keeps inside one of the program's contexts: a stream, events and the fingerprints'
// kernel. It is never destroyed, since all of that goes when the context does.
class SideStream {
 public:
  SideStream(const Runtime& runtime, int device, Log& log);
  ~SideStream() = delete;

  Device& device() const { return *device_; }
  EventPool& events() { return events_; }
  Stream stream() const { return stream_; }
  StreamHandle handle() const { return reinterpret_cast<StreamHandle>(stream_); }
  // The program's own context that it lives in, or null for the primary one.
  Context created_context() const { return created_context_; }

  // Calls `work` with its context, or on HIP its device, current.
  void Within(absl::FunctionRef<void()> work) const;
  bool IsCurrent() const;

  // These queue on its stream, and are not thread-safe.
  void Copy(Address to, Address from, Bytes bytes);
  // False if the kernel cannot run, or too many are waiting.
  bool QueueFingerprint(Address address, Bytes bytes);
  // Waits for the stream. Returns the fingerprints that were queued, in order.
  std::vector<Fingerprint> Finish();

 private:
  std::unique_ptr<Device> Open(int device);
  bool LoadKernel();
  bool KernelAgreesWithHost();
  FingerprintJob JobFor(Address address, Bytes bytes, unsigned blocks, Residue* shares);
  Result Launch(FingerprintJob job);

  const Runtime& runtime_;
  Log& log_;
  const Options options_;
  const Context created_context_;
  Context context_ = nullptr;
  const gpu::Driver* bound_driver_ = nullptr;
  const std::unique_ptr<Device> device_;
  EventPool events_;
  const Stream stream_;

  bool may_run_kernel_ = options_.kernels;
  Function kernel_ = nullptr;
  Residue* shares_ = nullptr;  // Pinned.
  size_t queued_ = 0;
};

}  // namespace libpager::preload
