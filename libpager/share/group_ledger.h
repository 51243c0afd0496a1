#pragma once

#include <functional>
#include <optional>
#include <string>

#include "libpager/base/units.h"
#include "libpager/os/linux/shared_file.h"

namespace libpager {

// What each of a group of processes holds of one device's budget. Each writes only its own entry,
// which stops counting when it ends, however it ends. Not thread-safe.
class GroupLedger {
 public:
  struct Use {
    Bytes device = 0;     // All that counts against the budget.
    Bytes allocated = 0;  // By the program, wherever that lies.
  };

  // The budget is that of the first member. Throws PAGER_ERROR_IO.
  GroupLedger(const std::string& name, Bytes budget);

  Bytes budget() const { return budget_; }

  // `change` gets this process's entry and the sum of the others', while no other member changes.
  void Update(const std::function<void(Use& own, const Use& others)>& change);

  // The last member to leave removes the file. Later destructors may still free memory, and so
  // update, which does not bring it back.
  void Leave();

 private:
  struct Page;

  bool HasOtherMembers(const SharedFile& file) const;

  const std::string path_;
  std::optional<MappedRegion> region_;  // It keeps our claim.
  Page* page_ = nullptr;
  uint64_t inode_ = 0;
  size_t own_ = 0;
  Bytes budget_ = 0;
  bool is_removed_ = false;
};

}  // namespace libpager
