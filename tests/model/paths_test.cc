// Models at the paths that users have.
#include "libpager/os/new_file.h"
#include "libpager/os/process.h"
#include "tests/model/expect.h"

namespace libpager::test {
namespace {

class PathTest : public ReaderTest {
 protected:
  // In two shards, so that the folder is listed, and names from a file are joined to it.
  static void ExpectOpensIn(const std::string& folder) {
    MakeFolders(folder);
    const Names names{"\u6a21\u578b-00001-of-00002.safetensors",
                      "\u6a21\u578b-00002-of-00002.safetensors"};
    Publish(JoinPath(folder, names[0]), Safetensors({{"a"}}));
    Publish(JoinPath(folder, names[1]), Safetensors({{"b"}}));
    const std::string index = JoinPath(folder, "\u6a21\u578b.safetensors.index.json");
    Publish(index, Format(R"({{"weight_map":{{"a":"{}","b":"{}"}}}})", names[0], names[1]));

    for (const std::string& entry : {folder, index, JoinPath(folder, names[1])}) {
      const Manifest manifest = OpenModel(entry);
      EXPECT_EQ(NamesOf(manifest.tensors()), (Names{"a", "b"}));
      const Tensor tensor = TensorNamed(manifest, "a");
      EXPECT_EQ(ReadData(tensor), Pattern("a", tensor.bytes));
    }
    EXPECT_EQ(RealPath(index), JoinPath(RealPath(folder).value(), BaseName(index)));
    RemoveFile(JoinPath(folder, names[0]));
    EXPECT_TRUE(IsRefused(folder, {names[0], "missing"}));
    for (const std::string& name : NamesIn(folder)) RemoveFile(JoinPath(folder, name));
  }

 private:
  static void Publish(const std::string& path, const std::string& contents) {
    NewFile file(path, NewFile::Readers::kAsUsual);
    file.Write(0, std::as_bytes(std::span(contents)));
    file.Publish();
  }
};

TEST_F(PathTest, WithLettersThatNoLegacyCodePageHas) {
  ExpectOpensIn(folder_ / "\u041c\u043e\u0438 \u6a21\u578b \U0001f999");
}

TEST_F(PathTest, LongerThanWindowsUsualLimit) {
  const std::string name(100, 'n');
  ExpectOpensIn(folder_ / Format("{0}/{0}/{0}/{0}", name));
}

TEST_F(PathTest, OnANetworkShare) {
  const std::optional<std::string> share = ReadVariable("PAGER_TEST_SHARE");
  if (!share) GTEST_SKIP() << "PAGER_TEST_SHARE names no folder on a network share";
  ExpectOpensIn(*share);
  ExpectOpensIn(JoinPath(*share, std::string(250, 'n')));
}

}  // namespace
}  // namespace libpager::test
