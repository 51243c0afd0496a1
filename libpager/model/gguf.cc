#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "libpager/base/format.h"
#include "libpager/model/checkpoint.h"
#include "libpager/model/ggml_types.h"
#include "libpager/model/read_limits.h"

namespace libpager {
namespace {

constexpr int64_t kDefaultAlignment = 32;
constexpr int64_t kLargestAlignment = int64_t{1} << 30;
constexpr Bytes kWindowBytes = 256 * kKiB;
static_assert(kWindowBytes >= kMaxNameBytes);  // Nothing longer is taken.

// Reads the numbers and names of a header in turn. Nothing says how long the header is, so each
// step is checked against the end of the file and the limit on headers.
class GgufCursor {
 public:
  explicit GgufCursor(const File& file) : file_(file) {}

  void set_big_endian(bool big_endian) { big_endian_ = big_endian; }
  Bytes position() const { return position_; }

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    FailFile(file_.path(), format, std::forward<Args>(args)...);
  }

  void Require(Bytes count, Bytes each = 1) const {
    if (count > kMaxHeaderBytes || position_ + count * each > kMaxHeaderBytes) {
      Refuse("declares a header over the limit of {} bytes", kMaxHeaderBytes);
    }
    if (position_ + count * each > file_.size()) {
      Refuse(
          "is truncated, as by a cut download: it has {} bytes, and its header alone needs "
          "at least {}",
          file_.size(), position_ + count * each);
    }
  }

  void Skip(Bytes count) {
    Require(count);
    position_ += count;
  }

  // Valid until the next call.
  std::string_view Take(size_t count) {
    const Bytes start = position_;
    Skip(count);
    if (position_ > window_start_ + window_.size()) {
      window_start_ = start;
      window_ = ReadString(file_, start, std::min(kWindowBytes, file_.size() - start));
    }
    return std::string_view(window_).substr(start - window_start_, count);
  }

  uint64_t Unsigned(size_t width) {
    const std::string_view bytes = Take(width);
    uint64_t value = 0;
    for (size_t i = 0; i < width; ++i) {
      value = value << 8 | static_cast<unsigned char>(bytes[big_endian_ ? i : width - 1 - i]);
    }
    return value;
  }

  uint32_t U32() { return static_cast<uint32_t>(Unsigned(4)); }
  uint64_t U64() { return Unsigned(8); }

  std::string Name() {
    const uint64_t length = U64();
    if (length > kMaxNameBytes) {
      Refuse("has a name of {} bytes, over the limit of {}", length, kMaxNameBytes);
    }
    return std::string(Take(length));
  }

 private:
  const File& file_;
  bool big_endian_ = false;
  Bytes position_ = 0;
  std::string window_;
  Bytes window_start_ = 0;
};

struct ValueType {
  enum Kind { kUnsigned, kSigned, kReal, kString, kArray } kind;
  size_t width;  // For a string or an array, the least that one takes.
};

ValueType ValueTypeOf(const GgufCursor& cursor, uint32_t id) {
  using enum ValueType::Kind;
  constexpr ValueType kTypes[] = {{kUnsigned, 1}, {kSigned, 1}, {kUnsigned, 2}, {kSigned, 2},
                                  {kUnsigned, 4}, {kSigned, 4}, {kReal, 4},     {kUnsigned, 1},
                                  {kString, 8},   {kArray, 12}, {kUnsigned, 8}, {kSigned, 8},
                                  {kReal, 8}};
  if (id >= std::size(kTypes)) cursor.Refuse("has a key with the unknown value type {}", id);
  return kTypes[id];
}

void SkipValues(GgufCursor& cursor, ValueType type, uint64_t count, size_t depth) {
  cursor.Require(count, type.width);
  if (type.kind == ValueType::kString) {
    for (uint64_t i = 0; i < count; ++i) cursor.Skip(cursor.U64());
  } else if (type.kind == ValueType::kArray) {
    for (uint64_t i = 0; i < count; ++i) {
      const uint32_t id = cursor.U32();
      const uint64_t length = cursor.U64();
      if (depth == kMaxNesting) {
        cursor.Refuse("has arrays nested deeper than the limit of {} levels", kMaxNesting);
      }
      SkipValues(cursor, ValueTypeOf(cursor, id), length, depth + 1);
    }
  } else {
    cursor.Skip(count * type.width);
  }
}

// Reads a key and its value. Of the values, keeps integers, names and short lists of integers.
void ReadKey(GgufCursor& cursor, Settings& settings) {
  const std::string key = cursor.Name();
  Settings::Values& values = settings.At(key);
  ValueType type = ValueTypeOf(cursor, cursor.U32());
  if (type.kind == ValueType::kString) {
    const uint64_t length = cursor.U64();
    values.has_more = length > kMaxNameBytes;
    if (values.has_more) return cursor.Skip(length);
    return settings.Append(key, cursor.Take(length));
  }
  uint64_t count = 1;
  if (type.kind == ValueType::kArray) {
    values.is_container = true;
    const uint32_t id = cursor.U32();
    count = cursor.U64();
    type = ValueTypeOf(cursor, id);
  }
  const bool is_signed = type.kind == ValueType::kSigned;
  const bool is_integer = is_signed || type.kind == ValueType::kUnsigned;
  values.has_more = !is_integer || count > Settings::kLongestList;
  if (values.has_more) return SkipValues(cursor, type, count, 1);
  const size_t sign_bits = is_signed ? 64 - 8 * type.width : 0;  // That the sign must fill.
  for (uint64_t i = 0; i < count; ++i) {
    settings.Append(key,
                    static_cast<int64_t>(cursor.Unsigned(type.width) << sign_bits) >> sign_bits);
  }
}

struct TensorInfo {
  Tensor tensor;
  uint32_t type = 0;
  Bytes offset = 0;           // From the start of the data.
  std::optional<Bytes> size;  // According to its type.
  std::optional<Bytes> room;  // Up to the next tensor, if there is one.
};

void ReadVersion(GgufCursor& cursor, Checkpoint& part) {
  cursor.Skip(4);  // The magic.
  uint32_t version = cursor.U32();
  // No flag gives the byte order, but a small version shows it.
  if (version != 0 && (version & 0xffffff) == 0) {
    version >>= 24;
    cursor.set_big_endian(true);
    part.warnings.push_back(
        Format("{} is big-endian: its data is byte-swapped, and is paged as it is",
               Printable(part.files.front()->path())));
  }
  if (version != 2 && version != 3) {
    cursor.Refuse("is GGUF version {}, and only versions 2 and 3 are read", version);
  }
}

uint64_t ReadCount(GgufCursor& cursor, const char* what, uint64_t limit) {
  const uint64_t count = cursor.U64();
  if (count > limit) cursor.Refuse("declares {} {}, over the limit of {}", count, what, limit);
  return count;
}

TensorInfo ReadTensorInfo(GgufCursor& cursor, const File& file) {
  TensorInfo info{.tensor = {.name = cursor.Name()}};
  const std::string& name = info.tensor.name;
  const uint32_t rank = cursor.U32();
  if (rank > kMaxRank) {
    FailTensor(file, name, Format("has more dimensions than the limit of {}", kMaxRank));
  }
  std::vector<int64_t>& shape = info.tensor.shape;
  shape.resize(rank);
  for (size_t i = rank; i > 0; --i) shape[i - 1] = static_cast<int64_t>(cursor.U64());
  info.type = cursor.U32();
  info.offset = cursor.U64();
  if (info.offset > kMaxFileBytes) FailTensor(file, name, "has an impossible offset");
  const std::optional<uint64_t> elements = CountElements(shape);
  if (!elements) FailTensor(file, name, "has an impossible shape");
  const GgmlType* type = FindGgmlType(info.type);
  if (*elements == 0) {
    info.size = 0;
  } else if (type != nullptr && *elements % type->block_elements == 0) {
    info.size = *elements / type->block_elements * type->block_bytes;
  } else if (type != nullptr && info.type < kFirstContestedGgmlType) {
    FailTensor(file, name, Format("is not a whole number of {} blocks", type->name));
  }
  return info;
}

void MeasureRoom(std::vector<TensorInfo>& infos) {
  std::vector<Bytes> starts;
  for (const TensorInfo& info : infos) {
    if (info.size != 0) starts.push_back(info.offset);
  }
  std::ranges::sort(starts);
  for (TensorInfo& info : infos) {
    const auto next = std::ranges::upper_bound(starts, info.offset);
    if (info.size != 0 && next != starts.end()) info.room = *next - info.offset;
  }
}

bool FitsItsRoom(const TensorInfo& info, Bytes alignment) {
  if (!info.size) return false;
  return !info.room || (*info.size <= *info.room && *info.room <= RoundUp(*info.size, alignment));
}

// The ids that are new to us, and those that this file evidently uses with a fork's meaning.
std::set<uint32_t> FindUnknownTypes(const std::vector<TensorInfo>& infos, Bytes alignment) {
  std::set<uint32_t> unknown;
  for (const TensorInfo& info : infos) {
    if (FindGgmlType(info.type) == nullptr ||
        (info.type >= kFirstContestedGgmlType && !FitsItsRoom(info, alignment))) {
      unknown.insert(info.type);
    }
  }
  return unknown;
}

// ComfyUI's converter reshapes tensors into whole blocks, and notes what they were.
void RestoreShape(Tensor& tensor, const Settings& keys) {
  const std::vector<int64_t>& shape = keys.Find("comfy.gguf.orig_shape." + tensor.name).integers;
  if (!shape.empty() && shape.size() <= kMaxRank &&
      CountElements(shape) == CountElements(tensor.shape)) {
    tensor.shape = shape;
  }
}

// With its padding, going by the tensors of its type and shape. 0 unless those all agree.
Bytes RoomOfItsLike(const TensorInfo& last, const std::vector<TensorInfo>& infos) {
  std::set<Bytes> rooms;
  for (const TensorInfo& info : infos) {
    if (info.room && info.type == last.type && info.tensor.shape == last.tensor.shape)
      rooms.insert(*info.room);
  }
  return rooms.size() == 1 ? *rooms.begin() : 0;
}

void PlaceTensors(std::vector<TensorInfo> infos, Bytes data_start, Bytes alignment,
                  Checkpoint& part) {
  const std::shared_ptr<const File>& file = part.files.front();
  MeasureRoom(infos);
  const std::set<uint32_t> unknown = FindUnknownTypes(infos, alignment);
  std::vector<std::string> unknown_names;
  const auto last = std::ranges::find_if(infos, [&](const TensorInfo& info) {
    return unknown.contains(info.type) && info.size != 0 && !info.room;
  });
  const Bytes last_room = last != infos.end() ? RoomOfItsLike(*last, infos) : 0;
  bool warned_of_size = false;
  for (TensorInfo& info : infos) {
    Tensor& tensor = info.tensor;
    const Bytes start = data_start + info.offset;
    tensor.origin = FileExtent{file, start};
    if (unknown.contains(info.type)) {
      tensor.dtype = Format("GGML_TYPE_{}", info.type);
      unknown_names.push_back(tensor.dtype);
      // The last one reaches to the end of the file, which may lack its padding, and no more.
      const Bytes least = Less(last_room, alignment) + 1;
      const Bytes rest =
          std::clamp(Less(file->size(), start), least, last_room > 0 ? last_room : kMaxFileBytes);
      tensor.bytes = info.size == 0 ? 0 : info.room.value_or(rest);
    } else {
      tensor.dtype = FindGgmlType(info.type)->name;
      tensor.bytes = *info.size;
      if (!warned_of_size && !FitsItsRoom(info, alignment)) {
        warned_of_size = true;
        part.warnings.push_back(
            Format("{}: tensor '{}' takes {} bytes as {}, but the next one starts {} bytes on",
                   Printable(file->path()), Printable(tensor.name), tensor.bytes, tensor.dtype,
                   *info.room));
      }
    }
    RestoreShape(tensor, part.metadata);
    part.tensors.push_back(std::move(tensor));
  }
  CheckLayout(part, data_start, alignment);
  WarnOfUnknownTypes(part, std::move(unknown_names));
  if (last != infos.end() && last_room == 0)
    part.warnings.back() +=
        "; the last tensor is one, so the file may be cut short without showing it";
}

}  // namespace

Checkpoint ReadGguf(const std::shared_ptr<const File>& file) {
  Checkpoint part{.format = FileFormat::kGguf, .files = {file}};
  GgufCursor cursor(*file);
  ReadVersion(cursor, part);
  const uint64_t tensor_count = ReadCount(cursor, "tensors", kMaxTensors);
  const uint64_t key_count = ReadCount(cursor, "keys", kMaxKeys);
  for (uint64_t i = 0; i < key_count; ++i) ReadKey(cursor, part.metadata);
  const int64_t alignment = part.metadata.Integer("general.alignment").value_or(kDefaultAlignment);
  if (alignment <= 0 || alignment > kLargestAlignment) {
    cursor.Refuse("has the impossible general.alignment {}", alignment);
  }
  // Not reserved: the count is only a claim until the entries have been read.
  std::vector<TensorInfo> infos;
  while (infos.size() < tensor_count) infos.push_back(ReadTensorInfo(cursor, *file));
  PlaceTensors(std::move(infos), RoundUp(cursor.position(), alignment), alignment, part);
  return part;
}

}  // namespace libpager
