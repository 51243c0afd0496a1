// Files that other people's tools wrote, and the tensor lists of published models.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>
#include <utility>

#include "tests/model/expect.h"

namespace libpager::test {
namespace {

namespace fs = std::filesystem;

Names Split(const std::string& text, char separator) {
  Names fields;
  std::istringstream in(text);
  for (std::string field; std::getline(in, field, separator);) fields.push_back(field);
  return fields;
}

std::vector<Names> ReadRows(const fs::path& table) {
  std::vector<Names> rows;
  std::ifstream in(table);
  std::string line;
  std::getline(in, line);  // The headings.
  while (std::getline(in, line)) rows.push_back(Split(line, '\t'));
  return rows;
}

class SampleTest : public ReaderTest {
 protected:
  void SetUp() override {
    const char* shared = std::getenv("PAGER_TEST_SHARED");
    if (shared == nullptr || !fs::exists(fs::path(shared) / "files")) {
      GTEST_SKIP() << "the sample files are not beside the checkout";
    }
    shared_ = shared;
  }

  // A sparse file, with its data sorted by name as the usual writer has it.
  Model DescribeShape(std::vector<Names> rows) const {
    std::sort(rows.begin(), rows.end());
    std::string header;
    Bytes end = 0;
    for (const Names& row : rows) {
      const Bytes begin = std::exchange(end, end + std::stoull(row[3]));
      header += Format(R"({}"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                       header.empty() ? '{' : ',', row[0], row[1], row[2], begin, end);
    }
    const std::string path = Write(RawSafetensors(header + "}"));
    WriteAt(Reopen(OpenToRead(path), FileAccess::kReadAndWrite), fs::file_size(path) + end - 1,
            std::array{std::byte{0}}, path);
    return DescribeModel(path);
  }

  fs::path shared_;
};

TEST_F(SampleTest, CountsAreAsExpected) {
  const std::vector<Names> rows = ReadRows(shared_ / "files/EXPECTED.tsv");
  ASSERT_FALSE(rows.empty());
  for (const Names& row : rows) {
    SCOPED_TRACE(row[0]);
    const std::string path = ToText((shared_ / "files" / row[0]).make_preferred());
    if (row[7].find("shards absent") != std::string::npos) {
      EXPECT_TRUE(IsRefused(path, {"00001-of-", "missing", "10 of 10"}));
      continue;
    }
    // A part opens the whole model, and its row counts the part.
    const Manifest manifest = OpenModel(path);
    const bool is_index = row[1] == "index";
    size_t count = 0;
    Bytes bytes = 0;
    Bytes data_start = fs::file_size(path);
    std::map<std::string, int> count_by_type;
    for (const Tensor& tensor : manifest.tensors()) {
      const auto& [file, offset] = std::get<FileExtent>(tensor.origin);
      if (!is_index && file->path() != path) continue;
      ++count;
      ++count_by_type[tensor.dtype];
      bytes += tensor.bytes;
      data_start = std::min(data_start, offset);
    }
    std::string types;
    for (const auto& [type, number] : count_by_type)
      types += Format("{}{}:{}", types.empty() ? "" : ",", type, number);
    EXPECT_EQ(std::to_string(count), row[2]);
    EXPECT_EQ(std::to_string(bytes), row[3]);
    EXPECT_EQ(is_index ? "-" : std::to_string(data_start), row[5]);
    EXPECT_EQ(types.empty() ? "-" : types, row[6]);
    EXPECT_EQ(manifest.warnings().size(), row[1].ends_with("-be") ? 1 : 0);
  }
}

TEST_F(SampleTest, QuantizedSamplesAreRecognised) {
  for (const auto& [file, scheme] :
       {std::pair("gptq.safetensors", "gptq"), {"bnb_nf4.safetensors", "bitsandbytes-nf4"}}) {
    const Model model = DescribeModel(ToText(shared_ / "files" / file));
    EXPECT_EQ(NamesOf(model.manifest.weights()), (Names{"model.layers.0", "model.norm"}));
    EXPECT_EQ(model.components[0].quantizations, Names{scheme});
  }
}

TEST_F(SampleTest, PublishedShapesComeOutInTheirOrderOfUse) {
  for (const auto& [name, blocks] : {std::pair("llama-3.1-8b", 32),
                                     {"llama-3.3-70b", 80},
                                     {"qwen3-30b-a3b", 48},
                                     {"flux1-dev", 19 + 38},
                                     {"minimax-h3-pruned-int8", 2 + 50}}) {
    SCOPED_TRACE(name);
    const std::vector<Names> rows = ReadRows(shared_ / "shapes" / Format("{}.tsv", name));
    const Model model = DescribeShape(rows);
    EXPECT_EQ(model.components[0].block_count, blocks);
    const std::vector<Tensor>& tensors = model.manifest.tensors();
    ASSERT_EQ(tensors.size(), rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      // Names cannot order the small inputs and outputs that run side by side.
      const bool is_side_branch =
          model.weights[tensors[i].weight].block.empty() && tensors[i].bytes < 64 * kMiB;
      ASSERT_TRUE(is_side_branch || tensors[i].name == rows[i][0])
          << tensors[i].name << " at " << i;
    }
  }
}

}  // namespace
}  // namespace libpager::test
