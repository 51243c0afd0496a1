#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "libpager/base/error.h"
#include "libpager/model/open.h"
#include "tests/model/gguf_writer.h"
#include "tests/model/safetensors_writer.h"
#include "tests/support/temp_folder.h"

// What the tests of the readers share.
namespace libpager::test {

using Names = std::vector<std::string>;
using Shape = std::vector<int64_t>;

template <typename Item>
Names NamesOf(const std::vector<Item>& items) {
  Names names;
  names.reserve(items.size());
  for (const Item& item : items) names.push_back(item.name);
  return names;
}

inline const Tensor& TensorNamed(const Manifest& manifest, const std::string& name) {
  return manifest.tensors()[manifest.Find(name).value()];
}

inline std::string ReadData(const Tensor& tensor) {
  const auto& [file, offset] = std::get<FileExtent>(tensor.origin);
  std::string data(tensor.bytes, '\0');
  file->Read(offset, std::as_writable_bytes(std::span(data)));
  return data;
}

inline testing::AssertionResult Mentions(const std::string& text, const Names& phrases) {
  for (const std::string& phrase : phrases) {
    if (text.find(phrase) == text.npos) {
      return testing::AssertionFailure() << "'" << phrase << "' is not in: " << text;
    }
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult IsRefused(const std::string& path, const Names& phrases,
                                          pager_status status = PAGER_ERROR_BAD_FILE) {
  try {
    OpenModel(path);
  } catch (const Error& error) {
    if (error.status() == status) return Mentions(error.what(), phrases);
    return testing::AssertionFailure() << "status " << error.status() << ": " << error.what();
  }
  return testing::AssertionFailure() << path << " opened";
}

inline testing::AssertionResult WarnsOnce(const Manifest& manifest, const Names& phrases) {
  if (manifest.warnings().size() == 1) return Mentions(manifest.warnings().front(), phrases);
  return testing::AssertionFailure() << "warnings: " << testing::PrintToString(manifest.warnings());
}

class ReaderTest : public testing::Test {
 protected:
  std::string Write(std::string_view contents) const {
    return folder_.Write("model.safetensors", contents);
  }
  Manifest Open(std::string_view contents) const { return OpenModel(Write(contents)); }

  TempFolder folder_;
};

}  // namespace libpager::test
