#include "libpager/model/sniff.h"

#include "libpager/base/format.h"
#include "libpager/model/names.h"

namespace libpager {
namespace {

using namespace std::string_view_literals;

constexpr Bytes kSampleBytes = 512;
constexpr std::string_view kBlanks = " \t\r\n";

std::string ReadSample(const File& file) {
  return ReadString(file, 0, std::min(file.size(), kSampleBytes));
}

// Enough of a decoding to recognise ASCII in UTF-8 or UTF-16, after a byte-order mark and blanks.
std::string AsPlainText(std::string_view sample) {
  std::string text = Lowercase(sample);
  std::erase(text, '\0');
  text.erase(0, text.find_first_not_of(" \t\r\n\xef\xbb\xbf\xfe\xff"));
  return text;
}

// There is no magic number: only a length, whose top bytes are zero as in no text, and then JSON.
bool LooksLikeSafetensors(std::string_view sample) {
  if (sample.size() < 8 || sample.substr(6, 2) != "\0\0"sv) return false;
  const size_t first = sample.find_first_not_of(kBlanks, 8);
  return first == sample.npos ? sample.substr(0, 6) != "\0\0\0\0\0\0"sv : sample[first] == '{';
}

// Completes "the file ...", or is null.
const char* DescribeImpostor(std::string_view sample) {
  if (sample.empty()) return "is empty";
  if (sample.find_first_not_of('\0') == sample.npos) {
    return "starts with nothing but zeros, as an unfinished download does";
  }
  if (sample.starts_with("PK\x03\x04")) {
    return "is a zip archive, such as a PyTorch pickle checkpoint, which is never unpickled: "
           "convert it to safetensors";
  }
  if (sample.size() > 1 && sample[0] == '\x80' && sample[1] >= 2 && sample[1] <= 5) {
    return "is a pickle checkpoint, which is never unpickled: convert it to safetensors";
  }
  if (sample.starts_with("lmgg") || sample.starts_with("fmgg") || sample.starts_with("tjgg")) {
    return "is in the GGML format that came before GGUF: convert it to GGUF";
  }
  const std::string text = AsPlainText(sample);
  if (text.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the file itself: run 'git lfs pull'";
  }
  if (text.starts_with('<') && ContainsAny(text, {"<!doctype html", "<html", "<head", "<body"})) {
    return "is an HTML page, not a model: download the file itself, logged in if it is gated";
  }
  return nullptr;
}

}  // namespace

std::string ReadString(const File& file, Bytes offset, Bytes bytes) {
  std::string text(bytes, '\0');
  file.Read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

FileFormat Sniff(const File& file) {
  const std::string sample = ReadSample(file);
  if (sample.starts_with("GGUF")) return FileFormat::kGguf;
  // Before the impostors: a header of 640 bytes starts just as a pickle does.
  if (LooksLikeSafetensors(sample)) return FileFormat::kSafetensors;
  RefuseWellKnownImpostors(file);
  // The JSON parser can say where a damaged index goes wrong.
  if (AsPlainText(sample).starts_with('{') || file.path().ends_with(".json"))
    return FileFormat::kJson;
  if (sample.size() < 8) {
    FailFile(file.path(), "is truncated: it has {} bytes, and any header needs at least 8",
             sample.size());
  }
  FailFile(file.path(), "is not a safetensors or GGUF file: it starts with '{}'",
           Printable(sample.substr(0, 16)));
}

void RefuseWellKnownImpostors(const File& file) {
  if (const char* what = DescribeImpostor(ReadSample(file))) FailFile(file.path(), "{}", what);
}

}  // namespace libpager
