#include "libpager/model/gguf_cursor.h"

#include <algorithm>

#include "libpager/base/error.h"
#include "libpager/model/read_limits.h"

namespace libpager {
namespace {

enum ValueType : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};

constexpr Bytes kWindowBytes = 256 * kKiB;

bool IsInteger(uint32_t type) {
  return type <= kI32 || type == kBool || type == kU64 || type == kI64;
}

int64_t ExtendSign(uint32_t type, uint64_t bits) {
  if (type == kI8) return static_cast<int8_t>(bits);
  if (type == kI16) return static_cast<int16_t>(bits);
  if (type == kI32) return static_cast<int32_t>(bits);
  return static_cast<int64_t>(bits);
}

}  // namespace

void GgufCursor::Refuse(const std::string& problem) const { FailFile(file_.path(), "{}", problem); }

void GgufCursor::Require(Bytes count, Bytes each) const {
  if (count > kMaxHeaderBytes || position_ + count * each > kMaxHeaderBytes) {
    Refuse(Format("declares a header over the limit of {} bytes", kMaxHeaderBytes));
  }
  if (position_ + count * each > file_.size()) {
    Refuse(
        Format("is truncated, as by a cut download: it has {} bytes, and its header alone needs "
               "at least {}",
               file_.size(), position_ + count * each));
  }
}

void GgufCursor::Skip(Bytes count) {
  Require(count);
  position_ += count;
}

std::string_view GgufCursor::Take(size_t count) {
  const Bytes start = position_;
  Skip(count);
  if (position_ > window_start_ + window_.size()) {
    window_start_ = start;
    window_.resize(std::min(std::max<Bytes>(kWindowBytes, count), file_.size() - start));
    file_.Read(start, std::as_writable_bytes(std::span(window_)));
  }
  return std::string_view(window_).substr(start - window_start_, count);
}

uint64_t GgufCursor::Unsigned(size_t width) {
  const std::string_view bytes = Take(width);
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) {
    value = value << 8 | static_cast<unsigned char>(bytes[big_endian_ ? i : width - 1 - i]);
  }
  return value;
}

std::string GgufCursor::Name() {
  const uint64_t length = U64();
  if (length > kMaxNameBytes) {
    Refuse(Format("has a name of {} bytes, over the limit of {}", length, kMaxNameBytes));
  }
  return std::string(Take(length));
}

// For a string or an array, the least that one takes.
size_t GgufCursor::WidthOf(uint32_t type) const {
  constexpr size_t kWidths[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};
  if (type > kF64) Refuse(Format("has a key with the unknown value type {}", type));
  return kWidths[type];
}

void GgufCursor::SkipValues(uint32_t type, uint64_t count, size_t depth) {
  if (depth > kMaxNesting) {
    Refuse(Format("has arrays nested deeper than the limit of {} levels", kMaxNesting));
  }
  Require(count, WidthOf(type));
  if (type == kString) {
    for (uint64_t i = 0; i < count; ++i) Skip(U64());
  } else if (type == kArray) {
    for (uint64_t i = 0; i < count; ++i) {
      const uint32_t element_type = U32();
      SkipValues(element_type, U64(), depth + 1);
    }
  } else {
    Skip(count * WidthOf(type));
  }
}

void GgufCursor::ReadKey(Settings& settings) {
  const std::string key = Name();
  Settings::Values& values = settings.At(key);
  uint32_t type = U32();
  if (type == kString) {
    const uint64_t length = U64();
    values.has_more = length > kMaxNameBytes;
    if (values.has_more) return Skip(length);
    return settings.Append(key, Take(length));
  }
  uint64_t count = 1;
  if (type == kArray) {
    values.is_container = true;
    type = U32();
    count = U64();
  }
  values.has_more = !IsInteger(type) || count > Settings::kLongestList;
  if (values.has_more) return SkipValues(type, count, 1);
  for (uint64_t i = 0; i < count; ++i)
    settings.Append(key, ExtendSign(type, Unsigned(WidthOf(type))));
}

}  // namespace libpager
