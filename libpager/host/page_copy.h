// What RAM holds of one page, when it cannot hold the whole model.
#pragma once

#include "libpager/host/host_pool.h"

namespace libpager {

// A run in a file.
struct Blocks {
  std::shared_ptr<const DirectFile> file;
  Bytes offset;
  Bytes bytes;
};

// The runs of whole blocks that hold those parts of files.
std::vector<Blocks> WholeBlocks(std::span<const Blocks> parts);
Bytes SizeOf(std::span<const Blocks> runs);

// In pinned memory, which the disk writes and the device reads. Thread-safe.
class LockedCopy : public std::enable_shared_from_this<LockedCopy> {
 public:
  // Starts to read it. Null if the host budget or the pinning budget has no room.
  static std::shared_ptr<LockedCopy> Start(HostPool& pool, std::vector<Blocks> runs,
                                           std::atomic<Bytes>& tally, Urgency urgency,
                                           std::string label);
  ~LockedCopy();

  bool failed() const;

  // Calls `next` when the reading has ended: on this thread if it has. It must not throw.
  void Then(std::function<void(LockedCopy&)> next);

  // Once it has been read: adds the copies of a part of what it was made for.
  void AddCopies(const Blocks& part, Address to, std::vector<Copy>& copies) const;
  const std::shared_ptr<HostBuffer>& buffer() const { return buffer_; }

 private:
  LockedCopy(HostPool& pool, std::vector<Blocks> runs, std::string label)
      : pool_(pool), runs_(std::move(runs)), label_(std::move(label)) {}

  void PostReads(Urgency urgency);
  void Read(const Blocks& chunk, Bytes at);
  void FinishRead(bool failed);

  HostPool& pool_;
  const std::vector<Blocks> runs_;  // One after the other in the buffer.
  const std::string label_;
  std::shared_ptr<HostBuffer> buffer_;

  mutable Mutex mutex_;
  size_t unfinished_ ABSL_GUARDED_BY(mutex_) = 1;
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::function<void()>> waiting_ ABSL_GUARDED_BY(mutex_);
};

// In the page cache, where the first fill brings it, and which it leaves when this is destroyed.
class CachedCopy {
 public:
  // Null if the host budget has no room.
  static std::shared_ptr<CachedCopy> Reserve(std::shared_ptr<HostLedger> ledger,
                                             std::vector<Blocks> runs);
  ~CachedCopy();

 private:
  CachedCopy() = default;

  std::shared_ptr<HostLedger> ledger_;
  std::vector<Blocks> runs_;
};

}  // namespace libpager
