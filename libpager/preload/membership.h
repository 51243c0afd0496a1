#pragma once

#include <absl/functional/function_ref.h>

#include "libpager/preload/card.h"
#include "libpager/share/client.h"

namespace libpager::preload {

class Shim;

// A card as one of the daemon's clients. Its slices spill when others need the memory, and come
// back when it is granted again. Thread-safe; its caller must not hold the shim's lock.
class Membership final : private share::Member {
 public:
  // Null if there is no daemon. It is never destroyed.
  static Membership* Join(Shim& shim, Card& card);

  void NoteUse() { client_->NoteUse(); }
  // Waits for the daemon to grant room for that much more, as far as it will. Returns whether it
  // has.
  bool Ask(Bytes bytes, bool could_spill);

 private:
  Membership(Shim& shim, Card& card)
      : shim_(shim), card_(card), mover_([this] { AdoptThread(); }) {}

  void AdoptThread() noexcept override;
  void Obey(Bytes bytes, Bytes ceiling) override;
  void Release() override {}  // The grant that follows is its working set.
  State Look(share::Slot& slot) override;
  void Follow(bool was_raised);

  Shim& shim_;
  Card& card_;
  Bytes granted_ = 0;
  std::atomic<bool> is_following_ = false;
  Background mover_;  // Moves take seconds, and the daemon must hear from us meanwhile.
  std::unique_ptr<share::Client> client_;
};

// Calls `allocate` once the card's daemon, if it has one, has been asked for room.
void WithGrant(Card& card, Bytes bytes, bool could_spill, absl::FunctionRef<void()> allocate);

}  // namespace libpager::preload
