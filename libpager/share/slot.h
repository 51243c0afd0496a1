#pragma once

#include <atomic>

#include "libpager/os/mapping.h"
#include "libpager/share/protocol.h"

namespace libpager::share {

// One client's part of the ledger, in memory that it shares with the daemon. Only the client writes
// it, and each word stands alone: a client that dies halfway leaves no lock and nothing to repair.
struct Slot {
  using Word = std::atomic<uint64_t>;
  static_assert(Word::is_always_lock_free);

  struct Model {
    void SetName(std::string_view text);
    std::string ReadName() const;

    std::array<Word, sizeof(Name) / sizeof(Word)> name;
    Word model_bytes;
    Word budget_bytes;
    Word device_bytes;
    Word resident_bytes;
    Word streamed_bytes_per_step;
    Word uploaded_bytes;
    Word host_waits;
  };

  Word device_bytes;  // As each frame comes and goes. The rest is up to a tenth of a second old.
  Word spilled_bytes;
  Word uploaded_bytes;
  Word link_bytes_per_second;
  Word host_waits;
  Word stalled_microseconds;
  Word model_count;
  std::array<Model, 32> models;
};

class MappedSlot {
 public:
  // A new one, to write.
  MappedSlot();
  // A client's, to read. Throws PAGER_ERROR_INVALID_ARGUMENT unless that is safe.
  explicit MappedSlot(const Descriptor& memory);

  int descriptor() const { return memory_.get(); }
  Slot& operator*() const { return *slot_; }
  Slot* operator->() const { return slot_; }

 private:
  Descriptor memory_;
  MappedRegion region_;
  Slot* slot_;
};

}  // namespace libpager::share
