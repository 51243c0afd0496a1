#include <boost/endian/buffers.hpp>
#include <utility>

#include "libpager/base/format.h"
#include "libpager/model/checkpoint.h"
#include "libpager/model/json.h"
#include "libpager/model/names.h"
#include "libpager/model/read_limits.h"

namespace libpager {
namespace {

constexpr Bytes kLengthBytes = 8;

std::optional<uint64_t> BitsPerElement(std::string_view dtype) {
  if (IsOneOf(dtype, {"BF16", "F16", "I16", "U16"})) return 16;
  if (IsOneOf(dtype, {"F32", "I32", "U32"})) return 32;
  if (IsOneOf(dtype, {"F64", "I64", "U64", "C64"})) return 64;
  if (IsOneOf(dtype, {"BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ",
                      "F8_E5M2FNUZ"})) {
    return 8;
  }
  if (IsOneOf(dtype, {"F6_E2M3", "F6_E3M2"})) return 6;
  if (dtype == "F4") return 4;
  return std::nullopt;
}

std::string ReadHeaderText(const File& file) {
  boost::endian::little_uint64_buf_t prefix;
  file.Read(0, std::as_writable_bytes(std::span(&prefix, 1)));
  const Bytes length = prefix.value();
  if (length > kMaxHeaderBytes) {
    FailFile(file.path(), "declares a header of {} bytes, over the limit of {}", length,
             kMaxHeaderBytes);
  }
  if (kLengthBytes + length > file.size()) FailTruncated(file, kLengthBytes + length);
  return ReadString(file, kLengthBytes, length);
}

// Collects the tensors as the header's values go by.
class HeaderReader {
 public:
  HeaderReader(const std::shared_ptr<const File>& file, Bytes data_start)
      : file_(file), data_start_(data_start), part_{.files = {file}} {}

  void Visit(JsonPath path, const JsonValue& value) {
    if (path.empty()) return;
    if (path[0] == std::string_view("__metadata__")) {
      VisitMetadata(path, value);
    } else if (path.size() == 1) {
      FinishTensor();
      entry_ = Entry{.tensor = {.name = path[0]}};
      if (value.type != JsonValue::kObject) Refuse("is not described by a JSON object");
      if (path[0].size() > kMaxNameBytes) {
        Refuse(Format("has a name over the limit of {} bytes", kMaxNameBytes));
      }
    } else {
      VisitField(path[1], path.size() > 2, value);
    }
  }

  Checkpoint Finish() && {
    FinishTensor();
    CheckLayout(part_, data_start_, 1);
    WarnOfUnknownTypes(part_, std::move(unknown_types_));
    return std::move(part_);
  }

 private:
  struct Entry {
    Tensor tensor;
    bool has_shape = false;
    std::vector<Bytes> offsets;
  };

  [[noreturn]] void Refuse(const std::string& problem) const {
    FailTensor(*file_, entry_->tensor.name, problem);
  }

  // Only strings are legal, but tools write other things, which do no harm.
  void VisitMetadata(JsonPath path, const JsonValue& value) {
    if (path.size() != 2 || value.type != JsonValue::kString) return;
    if (part_.metadata.entries().size() == kMaxKeys) {
      FailFile(file_->path(), "has more metadata keys than the limit of {}", kMaxKeys);
    }
    part_.metadata.Append(path[1], value.text);
  }

  void VisitField(std::string_view field, bool is_element, const JsonValue& value) {
    Tensor& tensor = entry_->tensor;
    if (field == "dtype") {
      if (value.type != JsonValue::kString || value.text.size() > kMaxNameBytes) {
        Refuse("has a dtype that is not a name");
      }
      tensor.dtype = value.text;
      return;
    }
    const bool is_shape = field == "shape";
    if (!is_shape && field != "data_offsets") return;
    if (value.type != (is_element ? JsonValue::kInteger : JsonValue::kArray) || value.integer < 0) {
      Refuse(Format("has a {} that is not a list of whole numbers", field));
    }
    if (!is_element) {
      if (is_shape && std::exchange(entry_->has_shape, true)) Refuse("has two shapes");
    } else if (is_shape) {
      if (tensor.shape.size() == kMaxRank) {
        Refuse(Format("has more dimensions than the limit of {}", kMaxRank));
      }
      tensor.shape.push_back(value.integer);
    } else {
      if (entry_->offsets.size() == 2) Refuse("has more than two data_offsets");
      entry_->offsets.push_back(value.integer);
    }
  }

  void FinishTensor() {
    if (!entry_) return;
    Tensor& tensor = entry_->tensor;
    if (tensor.dtype.empty() || !entry_->has_shape || entry_->offsets.size() != 2) {
      Refuse("needs a dtype, a shape and two data_offsets");
    }
    const Bytes begin = entry_->offsets.front();
    const Bytes end = entry_->offsets.back();
    if (end < begin || end > kMaxFileBytes) {
      Refuse(Format("has the impossible data_offsets [{}, {}]", begin, end));
    }
    tensor.bytes = end - begin;
    tensor.origin = FileExtent{file_, data_start_ + begin};
    const std::optional<uint64_t> elements = CountElements(tensor.shape);
    if (!elements) Refuse("has an impossibly large shape");
    if (const std::optional<uint64_t> bits = BitsPerElement(tensor.dtype); !bits) {
      unknown_types_.push_back(tensor.dtype);
    } else if (*elements * *bits != tensor.bytes * 8) {
      Refuse(Format("has {} bytes, which is not the size of its {} elements of {}", tensor.bytes,
                    *elements, tensor.dtype));
    }
    if (part_.tensors.size() == kMaxTensors) {
      Refuse(Format("is over the limit of {} tensors", kMaxTensors));
    }
    part_.tensors.push_back(std::move(tensor));
    entry_.reset();
  }

  std::shared_ptr<const File> file_;
  Bytes data_start_;
  Checkpoint part_;
  std::optional<Entry> entry_;
  std::vector<std::string> unknown_types_;
};

}  // namespace

Checkpoint ReadSafetensors(const std::shared_ptr<const File>& file) {
  const std::string text = ReadHeaderText(*file);
  HeaderReader reader(file, kLengthBytes + text.size());
  VisitJson(text, "the header of " + Printable(file->path()),
            [&](JsonPath path, const JsonValue& value) { reader.Visit(path, value); });
  return std::move(reader).Finish();
}

}  // namespace libpager
