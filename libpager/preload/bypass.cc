#include "libpager/preload/bypass.h"

#include <algorithm>

#include "libpager/preload/call_names.h"
#include "libpager/preload/loaded_object.h"
#include "libpager/preload/shim.h"

namespace libpager::preload {
namespace {

constexpr std::array kVendors{Vendor::kCuda, Vendor::kHip};

constinit std::atomic<const std::string*> first_reason = nullptr;

// What the loaded objects import from the drivers. The loader's list must not change meanwhile.
class Imports {
 public:
  void Read() {
    drivers_.clear();
    watched_.clear();
    std::vector<LoadedObject> objects;
    AnyLoadedObject([&](const dl_phdr_info& object) {
      objects.emplace_back(object);
      const auto is_of = [&](Vendor vendor) { return IsLibraryOf(vendor, object.dlpi_name); };
      if (std::ranges::any_of(kVendors, is_of)) drivers_.emplace_back(object);
      return false;
    });
    for (const LoadedObject& object : objects) {
      // A driver's own parts call it only on behalf of a call that has passed the gate.
      if (object.file().starts_with("libnvidia-") || IsInDriver(object.dynamic_section())) continue;
      for (const LoadedObject::Import& import : object.Imports()) Judge(object, import);
    }
  }

  // RTLD_DEEPBIND puts a library's own dependencies ahead of the shim. An import may be bound only
  // when it is first called, so this is for before each move.
  void CheckBindings() const {
    for (const auto& [object, import] : watched_) {
      const void* const bound = __atomic_load_n(import.slot, __ATOMIC_RELAXED);
      if (IsInDriver(bound) ||
          (bound == reinterpret_cast<void*>(RealDlsym()) && NamesDriver(object))) {
        NoteBypass(Format("{} reaches {} around the shim", object.file(), import.name));
      }
    }
  }

 private:
  void Judge(const LoadedObject& object, const LoadedObject::Import& import) {
    const std::string_view name = import.name;
    if (name != "dlsym" && !IsNamedLikeDriverCall(import.name)) return;
    if (name == "dlsym" || HookOfSymbol(name) != nullptr) {
      watched_.emplace_back(object, import);
    } else if (!IsHarmless(PlainName(name)) && !IsReplacedForm(name) &&
               std::ranges::any_of(drivers_, [&](auto& one) { return one.MayDefine(name); })) {
      NoteBypass(Format("{} is linked to {}, which the shim does not know", object.file(), name));
    }
  }

  bool IsInDriver(const void* address) const {
    return std::ranges::any_of(drivers_, [&](auto& driver) { return driver.Holds(address); });
  }

  // As any code does that opens one.
  static bool NamesDriver(const LoadedObject& object) {
    return std::ranges::any_of(kVendors, [&](Vendor vendor) {
      return object.HasText(Format("{}.so", LibraryNameOf(vendor)));
    });
  }

  std::vector<LoadedObject> drivers_;
  std::vector<std::pair<LoadedObject, LoadedObject::Import>> watched_;
};

// The loader's own lock guards these statics.
void CheckLoadedCode() {
  AnyLoadedObject([](const dl_phdr_info& first) {
    static auto& imports = *new Imports;
    static uint64_t read_after = 0;
    const uint64_t changes = first.dlpi_adds + first.dlpi_subs;
    if (changes != read_after) imports.Read();
    read_after = changes;
    imports.CheckBindings();
    return true;
  });
}

}  // namespace

void NoteBypass(const std::string& reason) {
  auto made = std::make_unique<const std::string>(reason);
  if (const std::string* none = nullptr; first_reason.compare_exchange_strong(none, made.get()))
    std::ignore = made.release();
}

std::optional<std::string> FindBypass() {
  if (!saw_initialization) NoteBypass("the program started the driver around the shim");
  if (first_reason == nullptr) CheckLoadedCode();
  const std::string* reason = first_reason;
  return reason != nullptr ? std::optional(*reason) : std::nullopt;
}

}  // namespace libpager::preload
