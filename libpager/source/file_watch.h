#pragma once

#include <atomic>
#include <deque>
#include <vector>

#include "libpager/model/manifest.h"

namespace libpager {

// Notices a changed model file by the next step, at the cost of one look at each file a step: a
// file is examined when one of its tensors comes round again. Thread-safe.
class FileWatch {
 public:
  explicit FileWatch(const Manifest& manifest);

  // Throws PAGER_ERROR_FILE_CHANGED, and from then on does so for every tensor.
  void BeforeUse(TensorId tensor);

 private:
  struct Watched {
    const File* file = nullptr;
    std::atomic<uint64_t> looks = 0;
  };
  struct Seen {
    Watched* watched = nullptr;
    std::atomic<uint64_t> at_look = 0;
  };

  std::deque<Watched> files_;
  std::vector<Seen> tensors_;
  std::atomic<const File*> changed_ = nullptr;
};

}  // namespace libpager
