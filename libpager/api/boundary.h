// What every function of the C ABI shares: errors become values, and structs may be of any version.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "libpager/base/error.h"
#include "libpager/model/open.h"

struct pager_model {
  // Shared with the vbars opened from it, and copied before it is changed if there are any.
  std::shared_ptr<libpager::Manifest> manifest;
  std::map<std::string, std::shared_ptr<const libpager::File>> files;

  // What the files said beside the manifest. Empty for a model that was declared.
  std::string path;
  std::vector<libpager::WeightDescription> weights;
  std::vector<libpager::Component> components;
};

namespace libpager {

// Stores the message of the exception in flight, and returns its status.
pager_status TranslateException() noexcept;

template <typename Body>
pager_status Guarded(Body body) noexcept {
  try {
    body();
    return PAGER_OK;
  } catch (...) {
    return TranslateException();
  }
}

template <typename T>
T& Required(T* pointer, const char* name) {
  if (pointer == nullptr) Fail(PAGER_ERROR_INVALID_ARGUMENT, "`{}` is NULL", name);
  return *pointer;
}

template <typename T>
std::span<const T> RequiredArray(const T* items, size_t count, const char* name) {
  return {count == 0 ? items : &Required(items, name), count};
}

// The caller's struct_size, once it is known to be sane.
template <typename Struct>
size_t SizeOf(const Struct* given, const char* name) {
  constexpr size_t kLargest = 4096;
  const size_t size = Required(given, name).struct_size;
  if (size <= sizeof(size_t) || size > kLargest) {
    Fail(PAGER_ERROR_INVALID_ARGUMENT, "set `{}->struct_size` to the sizeof the struct", name);
  }
  return size;
}

// Fields that an older caller lacks are zero. A newer caller must leave ones that we lack at zero.
template <typename Struct>
Struct CopyIn(const Struct* given, const char* name) {
  const size_t size = SizeOf(given, name);
  const auto* bytes = reinterpret_cast<const char*>(given);
  if (size > sizeof(Struct) &&
      std::any_of(bytes + sizeof(Struct), bytes + size, [](char byte) { return byte != 0; })) {
    Fail(PAGER_ERROR_UNSUPPORTED, "`{}` sets a field that libpager {} lacks", name,
         pager_version());
  }
  Struct copy{};
  std::memcpy(&copy, given, std::min(size, sizeof copy));
  return copy;
}

template <typename Struct>
void CopyOut(Struct value, Struct* wanted, const char* name) {
  value.struct_size = SizeOf(wanted, name);
  std::memset(static_cast<void*>(wanted), 0, value.struct_size);
  std::memcpy(wanted, &value, std::min(value.struct_size, sizeof value));
}

}  // namespace libpager
