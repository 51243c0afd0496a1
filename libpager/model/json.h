#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "libpager/base/units.h"
#include "libpager/os/file.h"

namespace libpager {

struct JsonValue {
  enum Type { kNull, kBoolean, kInteger, kOtherNumber, kString, kArray, kObject };
  Type type = kNull;
  int64_t integer = 0;    // Of kInteger and kBoolean.
  std::string_view text;  // Of kString and kOtherNumber. Valid during the visit.
};

// The keys that lead from the root to a value. An element of an array has an empty key.
using JsonPath = std::span<const std::string>;
using JsonVisitor = std::function<void(JsonPath, const JsonValue&)>;

// Visits every value in document order, a container before its contents, and builds no tree.
// Throws PAGER_ERROR_BAD_FILE, about `subject`, if `text` is not one object or nests too deeply.
void VisitJson(std::string_view text, const std::string& subject, const JsonVisitor& visit);

// The text of a JSON file as strict UTF-8 JSON, whichever editor or Python script saved it.
std::string ReadJsonText(const File& file, Bytes limit);

}  // namespace libpager
