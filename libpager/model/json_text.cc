#include "libpager/base/error.h"
#include "libpager/model/json.h"

namespace libpager {
namespace {

void AppendUtf8(char32_t code, std::string& out) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr char32_t kLeads[] = {0, 0xc0, 0xe0, 0xf0};
  out += static_cast<char>(kLeads[tail] | code >> (6 * tail));
  for (int i = tail - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

// A lone surrogate comes out as invalid UTF-8, which the parser then reports.
std::string FromUtf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string out;
  for (size_t at = 0; at + 2 <= bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 4 <= bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    AppendUtf8(code, out);
  }
  return out;
}

// JSON starts with an ASCII character, so UTF-16 shows even without a byte-order mark.
void ConvertToUtf8(std::string& text) {
  if (text.size() < 2) return;
  if (text.starts_with("\xff\xfe") || text[1] == '\0') {
    text = FromUtf16(text, false);
  } else if (text.starts_with("\xfe\xff") || text[0] == '\0') {
    text = FromUtf16(text, true);
  }
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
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

std::string ReadJsonText(const File& file, Bytes limit) {
  if (file.size() > limit) {
    Fail(PAGER_ERROR_BAD_FILE, "{} has {} bytes of JSON, over the limit of {}",
         Printable(file.path()), file.size(), limit);
  }
  std::string text(file.size(), '\0');
  file.Read(0, std::as_writable_bytes(std::span(text)));
  ConvertToUtf8(text);
  ReplaceNonFiniteNumbers(text);
  return text;
}

}  // namespace libpager
