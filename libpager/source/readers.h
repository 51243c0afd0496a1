#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "libpager/model/manifest.h"
#include "libpager/os/direct_file.h"
#include "libpager/plan/host_plan.h"
#include "libpager/source/registrar.h"
#include "libpager/source/transfer.h"

namespace libpager {

// Bytes that the device may not be able to copy by itself.
struct Piece {
  Address to;
  Bytes bytes;
  const Origin* origin;
  Bytes offset;  // From the origin. It may run on into the next tensors of a file.
  std::shared_ptr<Window> window;  // If it turns out to be registered, nothing needs reading.
  std::shared_ptr<const DirectFile> direct;  // Its file, if the page cache has no room for it all.

  Bytes FileOffset() const { return std::get<FileExtent>(*origin).offset + offset; }
};

// Takes pieces of files out of the page cache when it is destroyed.
class CachedPieces {
 public:
  explicit CachedPieces(std::span<const Piece> pieces);
  ~CachedPieces();
  CachedPieces(const CachedPieces&) = delete;
  CachedPieces& operator=(const CachedPieces&) = delete;

 private:
  std::vector<std::pair<FileExtent, Bytes>> extents_;
};

class CachedCopy;

struct ReadJob {
  TransferPtr transfer;  // Of which this is one part.
  std::vector<Piece> pieces;
  std::atomic<Bytes>* bytes_read;
  std::shared_ptr<CachedPieces> cached;  // If the device's copy is to be the only one.
  std::shared_ptr<CachedCopy> kept;      // If the page cache has room for these pieces.
};

void ReadOrigin(const Origin& origin, Bytes offset, std::span<std::byte> out);

// Threads that read pieces into a small ring of pinned buffers and queue their copies. Where the
// CPU can write device memory, they read straight into it. They start with the first job.
class Readers {
 public:
  Readers(Link& link, Registrar& registrar, const Staging& staging)
      : link_(link), registrar_(registrar), staging_(staging) {}
  ~Readers();

  Bytes chunk() const { return staging_.chunk; }
  Bytes buffer_bytes() const { return buffer_bytes_; }

  // Jobs of one transfer. Never throws: a job that cannot be run fails the transfer.
  void Post(std::span<ReadJob> jobs) noexcept;

 private:
  void StartThreads() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(bool demands_only);
  void WakeOne();
  bool AwaitJob(bool demands_only);
  std::optional<ReadJob> TakeJob(bool demands_only);

  Link& link_;
  Registrar& registrar_;
  const Staging staging_;
  std::atomic<Bytes> buffer_bytes_ = 0;
  Mutex mutex_;
  std::condition_variable_any any_job_;
  std::condition_variable_any demand_job_;
  std::deque<ReadJob> demands_ ABSL_GUARDED_BY(mutex_);
  std::deque<ReadJob> prefetches_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> queued_ = 0;  // In both.
  std::atomic<int> lingering_ = 0;  // Threads that will see a job without being woken.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace libpager
