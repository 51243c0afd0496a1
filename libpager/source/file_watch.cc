#include "libpager/source/file_watch.h"

#include <unordered_map>

#include "libpager/base/error.h"

namespace libpager {

FileWatch::FileWatch(const Manifest& manifest) : tensors_(manifest.tensors().size()) {
  std::unordered_map<const File*, Watched*> known;
  for (TensorId id = 0; id < tensors_.size(); ++id) {
    const auto* extent = std::get_if<FileExtent>(&manifest.tensors()[id].origin);
    if (extent == nullptr) continue;
    Watched*& watched = known[extent->file.get()];
    if (watched == nullptr) {
      extent->file->CheckUnchanged();
      watched = &files_.emplace_back();
      watched->file = extent->file.get();
    }
    tensors_[id].watched = watched;
  }
}

void FileWatch::BeforeUse(TensorId tensor) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  if (const File* changed = changed_.load(kRelaxed)) {
    Fail(PAGER_ERROR_FILE_CHANGED, "{} changed while it was open", Printable(changed->path()));
  }
  Seen& seen = tensors_[tensor];
  if (seen.watched == nullptr) return;
  uint64_t looks = seen.watched->looks.load(kRelaxed);
  const uint64_t last_seen = seen.at_look.load(kRelaxed);
  // A first use looks too: no tensor need come round again in a mixture of experts.
  if (last_seen == looks || last_seen == 0) {
    try {
      seen.watched->file->CheckUnchanged();
    } catch (const Error& error) {
      if (error.status() == PAGER_ERROR_FILE_CHANGED) changed_ = seen.watched->file;
      throw;
    }
    if (last_seen == looks) seen.watched->looks.store(++looks, kRelaxed);
  }
  seen.at_look.store(looks, kRelaxed);
}

}  // namespace libpager
