#include "libpager/memory/frame_store.h"

#include "libpager/memory/arena.h"
#include "libpager/memory/virtual_store.h"

namespace libpager {

std::unique_ptr<FrameStore> FrameStore::Open(Link& link, PagerLock& lock, Retire retire) {
  const MemoryPath path = link.device().info().path;
  if (path == MemoryPath::kPlain) return std::make_unique<Arena>(link, lock, std::move(retire));
  if (path == MemoryPath::kUnaliased) return std::make_unique<UnaliasedStore>(link.device());
  return std::make_unique<AliasedStore>(link.device());
}

}  // namespace libpager
