// The only reader that includes the JSON library, which is slow to compile.
#include "libpager/model/json.h"

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "libpager/base/error.h"
#include "libpager/model/read_limits.h"
#include "libpager/model/sniff.h"

namespace libpager {
namespace {

// Turns the parser's events into visits. The library dictates the names of the public methods.
class PathTracker {
 public:
  PathTracker(std::string_view text, const std::string& subject, const JsonVisitor& visit)
      : text_(text), subject_(subject), visit_(visit) {}

  bool null() { return Visit({}); }
  bool boolean(bool value) { return Visit({JsonValue::kBoolean, value ? 1 : 0}); }
  bool number_integer(int64_t value) { return Visit({JsonValue::kInteger, value}); }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return Visit({JsonValue::kOtherNumber});
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double, const std::string& text) {
    return Visit({JsonValue::kOtherNumber, 0, text});
  }
  bool string(const std::string& text) { return Visit({JsonValue::kString, 0, text}); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return Enter(JsonValue::kObject); }
  bool start_array(size_t) { return Enter(JsonValue::kArray); }
  bool end_object() { return Leave(); }
  bool end_array() { return Leave(); }
  bool key(const std::string& name) {
    keys_[depth_ - 1] = name;
    return true;
  }
  // The library's own message quotes the input, at any length.
  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    const bool has_lines = text_.find('\n') != text_.npos;
    const auto line = 1 + std::ranges::count(text_.substr(0, position - 1), '\n');
    Fail(PAGER_ERROR_BAD_FILE, "{} is not valid JSON: it breaks off or goes wrong at {}", subject_,
         has_lines ? Format("line {}", line) : Format("byte {}", position));
  }

 private:
  bool Visit(const JsonValue& value) {
    if (depth_ == 0 && value.type != JsonValue::kObject) {
      Fail(PAGER_ERROR_BAD_FILE, "{} is not a JSON object", subject_);
    }
    visit_(JsonPath(keys_.data(), depth_), value);
    return true;
  }
  bool Enter(JsonValue::Type type) {
    if (depth_ == kMaxNesting) {
      Fail(PAGER_ERROR_BAD_FILE, "{} is nested deeper than the limit of {} levels", subject_,
           kMaxNesting);
    }
    Visit({type});
    keys_[depth_++].clear();
    return true;
  }
  bool Leave() {
    --depth_;
    return true;
  }

  const std::string_view text_;
  const std::string& subject_;
  const JsonVisitor& visit_;
  std::array<std::string, kMaxNesting> keys_;
  size_t depth_ = 0;
};

// Windows' PowerShell and Notepad can save it so. The parser skips the byte-order mark.
std::string FromUtf16(std::string_view bytes) {
  std::u16string units(bytes.size() / 2, 0);
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (units.front() == 0xfffe || (units.front() & 0xff) == 0) {
    for (char16_t& unit : units) unit = boost::endian::endian_reverse<uint16_t>(unit);
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

// Python writes these words for floats, and Mamba's configs have them. No setting that we read is
// one, so each becomes a real number of the same length.
void ReplaceNonFiniteNumbers(std::string& text) {
  bool in_string = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (text[at] == '\\') ++at;
    } else if (text[at] == 'N' && text.compare(at, 3, "NaN") == 0) {
      text.replace(at, 3, "0.0");
    } else if (text[at] == 'I' && text.compare(at, 8, "Infinity") == 0) {
      text.replace(at, 8, "1.0e+308");
    }
  }
}

}  // namespace

void VisitJson(std::string_view text, const std::string& subject, const JsonVisitor& visit) {
  PathTracker tracker(text, subject, visit);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &tracker);
}

std::string ReadJsonText(const File& file, Bytes limit) {
  if (file.size() > limit) {
    FailFile(file.path(), "has {} bytes of JSON, over the limit of {}", file.size(), limit);
  }
  std::string text = ReadString(file, 0, file.size());
  // No JSON in UTF-8 starts with such a byte.
  if (text.size() >= 2 && text.find_first_of("\0\xfe", 0, 2) < 2) text = FromUtf16(text);
  ReplaceNonFiniteNumbers(text);
  return text;
}

}  // namespace libpager
