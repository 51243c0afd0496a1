#include "libpager/share/slot.h"

#include <bit>

#include "libpager/base/error.h"
#include "libpager/os/ipc.h"

namespace libpager::share {
namespace {

using NameWords = std::array<uint64_t, sizeof(Name) / sizeof(uint64_t)>;

MappedRegion MapSlot(const Descriptor& memory, FileAccess access) {
  if (!IsSealedMemory(memory, sizeof(Slot))) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "a slot of the ledger must be {} bytes of sealed memory",
         sizeof(Slot));
  }
  return {memory, access, 0, sizeof(Slot), "the ledger"};
}

}  // namespace

void Slot::Model::SetName(std::string_view text) {
  const auto words = std::bit_cast<NameWords>(Name(text));
  for (size_t next = 0; next < words.size(); ++next) name[next] = words[next];
}

std::string Slot::Model::ReadName() const {
  NameWords words;
  for (size_t next = 0; next < words.size(); ++next) words[next] = name[next];
  return std::bit_cast<Name>(words).text();
}

MappedSlot::MappedSlot()
    : memory_(CreateSealedMemory("libpager-ledger", sizeof(Slot))),
      region_(MapSlot(memory_, FileAccess::kReadAndWrite)),
      slot_(new(region_.data()) Slot{}) {}

MappedSlot::MappedSlot(const Descriptor& memory)
    : region_(MapSlot(memory, FileAccess::kRead)), slot_(reinterpret_cast<Slot*>(region_.data())) {}

}  // namespace libpager::share
