#include "libpager/share/group_ledger.h"

#include <array>
#include <optional>

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr size_t kMostMembers = 1023;
constexpr const char* kPrefix = "libpager-1-";

}  // namespace

// A member claims the byte of the file that has its entry's number. A new layout needs a new name.
struct GroupLedger::Page {
  Bytes budget;
  uint64_t entries_used;
  std::array<Use, kMostMembers> entries;

  size_t used() const { return std::min<size_t>(entries_used, entries.size()); }
};

GroupLedger::GroupLedger(const std::string& name, Bytes budget)
    : path_(Format("{}/{}{}", SharedFile::Folder(), kPrefix, name)) {
  SharedFile::RemoveUnclaimed(kPrefix);  // Those of groups whose last member was killed.
  const SharedFile file(path_, sizeof(Page));
  while (!file.Claim(own_)) {
    if (++own_ == kMostMembers) Fail(PAGER_ERROR_IO, "{} has too many members", path_);
  }
  page_ = reinterpret_cast<Page*>(region_.emplace(file.Map()).data());
  inode_ = file.inode();
  page_->entries[own_] = {};
  page_->entries_used = std::max(page_->used(), own_ + 1);
  if (!HasOtherMembers(file)) page_->budget = budget;
  budget_ = page_->budget;
}

bool GroupLedger::HasOtherMembers(const SharedFile& file) const {
  for (size_t entry = 0; entry < page_->used(); ++entry) {
    if (entry != own_ && file.IsClaimedElsewhere(entry)) return true;
  }
  return false;
}

// The file is opened anew each time, since a program may close descriptors that it does not know.
// If that fails, or the file was deleted, the mapping still serves, but nobody is seen to end.
void GroupLedger::Update(const std::function<void(Use&, const Use&)>& change) {
  std::optional<SharedFile> file;
  try {
    if (!is_removed_) file.emplace(path_, sizeof(Page));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  const bool sees_members = file && file->inode() == inode_;
  Use others;
  for (size_t entry = 0; entry < page_->used(); ++entry) {
    const Use use = page_->entries[entry];
    if (entry == own_ || (use.device == 0 && use.allocated == 0)) continue;
    if (sees_members && !file->IsClaimedElsewhere(entry)) continue;
    others.device += use.device;
    others.allocated += use.allocated;
  }
  change(page_->entries[own_], others);
}

void GroupLedger::Leave() {
  const SharedFile file(path_, sizeof(Page));
  is_removed_ = !HasOtherMembers(file);
  if (is_removed_) file.Remove();
}

}  // namespace libpager
