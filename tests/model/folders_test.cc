// Models in several files: shards, splits, variants, caches and pipelines.
#include "tests/model/expect.h"

namespace libpager::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFirst = "model-00001-of-00002.safetensors";
constexpr const char* kSecond = "model-00002-of-00002.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kNoLinks = "symbolic links cannot be made here";

std::string Index(const std::string& file_of_a, const std::string& file_of_b) {
  return Format("{{\n\"weight_map\": {{\n\"a\": \"{}\",\n\"b\": \"{}\"}}}}\n", file_of_a,
                file_of_b);
}

class FolderTest : public ReaderTest {
 protected:
  std::string Put(const std::string& name, const Names& tensors) const {
    std::vector<TensorSpec> specs;
    for (const std::string& tensor : tensors) specs.push_back({tensor});
    return folder_.Write(name, Safetensors(specs));
  }
  void PutShards(const std::string& first = kFirst, const std::string& second = kSecond,
                 const std::string& index = kIndex) const {
    Put(first, {"a"});
    Put(second, {"b"});
    folder_.Write(index, Index(first, second));
  }
  Names TensorsAt(const std::string& name = "") const {
    return NamesOf(OpenModel(folder_ / name).tensors());
  }

  bool Link(const std::string& target, const std::string& name) const {
    std::error_code error;
    fs::create_symlink(target, folder_ / name, error);
    return !error;
  }

  const Names both_ = {"a", "b"};
};

TEST_F(FolderTest, FindsTheShardsFromAnywhereWithOrWithoutTheIndex) {
  PutShards();
  for (const char* entry : {"", kIndex, kFirst, kSecond}) {
    const Manifest manifest = OpenModel(folder_ / entry);
    EXPECT_EQ(NamesOf(manifest.tensors()), both_);
    EXPECT_EQ(ReadData(TensorNamed(manifest, "b")), Pattern("b", 16));
    EXPECT_EQ(manifest.warnings(), Names{});
  }
  fs::remove(folder_ / kIndex);
  for (const char* entry : {"", kFirst, kSecond}) EXPECT_EQ(TensorsAt(entry), both_);
}

TEST_F(FolderTest, NamesAMissingShard) {
  PutShards();
  fs::remove(folder_ / kSecond);
  for (const char* entry : {"", kIndex, kFirst})
    EXPECT_TRUE(IsRefused(folder_ / entry, {kSecond, "missing"}));
  fs::remove(folder_ / kIndex);
  for (const char* entry : {"", kFirst})
    EXPECT_TRUE(IsRefused(folder_ / entry, {kSecond, "1 of 2"}));
}

TEST_F(FolderTest, NamesTheShardThatIsAPointer) {
  PutShards();
  folder_.Write(kSecond, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(IsRefused(folder_.path(), {kSecond, "Git LFS pointer"}));
}

TEST_F(FolderTest, ReadsIrregularSeries) {
  Put("zero/model-00000-of-00001.safetensors", {"a"});
  Put("zero/model-00001-of-00001.safetensors", {"b"});
  EXPECT_EQ(TensorsAt("zero"), both_);
  PutShards("model.safetensors-00001-of-000001.safetensors", "mtp.safetensors");
  EXPECT_EQ(TensorsAt("model.safetensors-00001-of-000001.safetensors"), both_);
  EXPECT_EQ(OpenModel(folder_.path()).warnings(), Names{});
}

TEST_F(FolderTest, CountsVariantsOnce) {
  PutShards("model.fp16-00001-of-00002.safetensors", "model.fp16-00002-of-00002.safetensors",
            "model.safetensors.index.fp16.json");
  EXPECT_EQ(TensorsAt(), both_);
  PutShards("model-00001-of-00002.bf16.safetensors", "model-00002-of-00002.bf16.safetensors",
            "model.safetensors.bf16.index.json");
  EXPECT_EQ(TensorsAt(), both_);
  Put("model.safetensors", {"plain"});
  EXPECT_EQ(TensorsAt(), Names{"plain"});
  EXPECT_EQ(OpenModel(folder_.path()).warnings(), Names{});
  EXPECT_EQ(TensorsAt("model-00002-of-00002.bf16.safetensors"), both_);
}

TEST_F(FolderTest, PrefersShardsToAConsolidatedCopyAndNamesOtherFiles) {
  Put("consolidated.safetensors", {"copy"});
  EXPECT_EQ(TensorsAt(), Names{"copy"});
  PutShards();
  Put("adapter_model.safetensors", {"lora"});
  EXPECT_EQ(TensorsAt(), both_);
  EXPECT_TRUE(WarnsOnce(OpenModel(folder_.path()), {"has adapter_model.safetensors, not counted"}));
}

TEST_F(FolderTest, JoinsLooseFilesUnlessTheyClash) {
  Put("one.sft", {"a"});
  Put("v1.5-two.safetensors", {"b"});
  folder_.Write("._one.sft", "what macOS leaves on a shared disk");
  EXPECT_EQ(TensorsAt(), both_);
  Put("three.safetensors", {"a"});
  EXPECT_TRUE(IsRefused(folder_.path(), {"'a' is declared twice", "name one"}));
}

TEST_F(FolderTest, ReadsPastAStaleIndex) {
  folder_.Write(kIndex, Index(kFirst, kSecond));
  Put("model.safetensors", both_);
  EXPECT_EQ(TensorsAt(), both_);
  EXPECT_TRUE(WarnsOnce(OpenModel(folder_.path()), {"stale"}));
  PutShards();
  EXPECT_TRUE(WarnsOnce(OpenModel(folder_.path()), {"does not list model.safetensors"}));
  EXPECT_TRUE(IsRefused(folder_.Write(kIndex, "// A comment\n{}"), {kIndex, "not valid JSON"}));
}

TEST_F(FolderTest, BelievesHeadersOverTheIndexExceptToChooseACopy) {
  PutShards();
  folder_.Write(kIndex, Index(kSecond, kFirst));
  EXPECT_TRUE(WarnsOnce(OpenModel(folder_.path()), {"2 of its tensors are not in the shard"}));
  folder_.Write(kIndex, R"({"metadata":{"total_size":7},)" + Index(kFirst, kSecond).substr(1));
  folder_.Write(kFirst, Safetensors({{"a"}, {"b", "U8"}}));
  const Manifest manifest = OpenModel(folder_.path());
  EXPECT_EQ(TensorNamed(manifest, "b").dtype, "F32");
  EXPECT_TRUE(WarnsOnce(manifest, {"says 7 bytes", "have 32"}));
}

TEST_F(FolderTest, TellsOfAChoiceBetweenCheckpoints) {
  const std::pair<Names, const char*> folders[] = {
      {{"model.epoch1", "model.epoch9"}, "also has model.epoch9"},
      {{"model", "model.ema"}, "also has model.ema"},
      {{"model", "model-00001-of-00001"}, "also has model-00001-of-00001"},
      {{"model", "model.fp16"}, nullptr}};
  for (const auto& [names, warning] : folders) {
    std::string path;
    for (const std::string& name : names) path = Put(names[1] + "/" + name + ".safetensors", both_);
    const Manifest manifest = OpenModel(FolderOf(path));
    EXPECT_TRUE(warning != nullptr ? WarnsOnce(manifest, {warning})
                                   : ::testing::AssertionResult(manifest.warnings().empty()));
  }
}

TEST_F(FolderTest, RefusesNamesThatLeaveTheFolder) {
  for (const std::string& shard : {std::string("x/../../out.safetensors"),
                                   ToPath(Put("out.safetensors", both_)).generic_string()}) {
    EXPECT_TRUE(
        IsRefused(folder_.Write("in/index.json", Index(shard, shard)), {"outside its folder"}));
  }
  const std::string pipeline =
      folder_.Write("in/model_index.json", R"({"vae":["a","B",{"subfolder":".."}]})");
  EXPECT_TRUE(IsRefused(pipeline, {"outside its folder"}));
}

TEST_F(FolderTest, ReadsAnIndexAndAConfigFromAnyEditor) {
  const Names tensors = {"a", "b"};
  Put("é😀.safetensors", tensors);
  const std::u16string text =
      u"{\r\n\"n_ctx\": 3,\r\n\"weight_map\": {\"a\": \"é😀.safetensors\"}\r\n}\r\n";
  std::string little;
  std::string big;
  for (const char16_t unit : text) {
    little += {static_cast<char>(unit), static_cast<char>(unit >> 8)};
    big += {static_cast<char>(unit >> 8), static_cast<char>(unit)};
  }
  const std::string utf8 = "{\r\n\"n_ctx\": 3, \"weight_map\": {\"a\": \"é😀.safetensors\"}}\r\n";
  for (const std::string& json :
       {"\xef\xbb\xbf" + utf8, "\xff\xfe" + little, "\xfe\xff" + big, little}) {
    folder_.Write("config.json", json);
    const Model model = DescribeModel(folder_.Write(kIndex, json));
    EXPECT_EQ(NamesOf(model.manifest.tensors()), tensors);
    EXPECT_EQ(model.components[0].attention.max_context, 3);
  }
}

TEST_F(FolderTest, ReadsAHuggingFaceCache) {
  Put("blobs/1", {"a"});
  Put("blobs/2", {"b"});
  folder_.Write("blobs/3", Index(kFirst, kSecond));
  folder_.Write("refs/main", "new");
  Put("snapshots/earlier/model.safetensors", {"old"});
  fs::create_directories(folder_ / "snapshots/new");
  const std::string snapshot = "snapshots/new/";
  if (!Link("../../blobs/1", snapshot + kFirst)) GTEST_SKIP() << kNoLinks;
  ASSERT_TRUE(Link("../../blobs/2", snapshot + kSecond));
  ASSERT_TRUE(Link("../../blobs/3", snapshot + kIndex));
  for (const std::string& entry : Names{"", snapshot, snapshot + kSecond, snapshot + kIndex})
    EXPECT_EQ(TensorsAt(entry), both_);
  fs::remove(folder_ / "blobs/2");
  EXPECT_TRUE(IsRefused(folder_.path(), {kSecond, "missing"}));
}

TEST_F(FolderTest, SaysWhyAFolderHasNoModel) {
  folder_.Write("config.json", "{}");
  EXPECT_TRUE(IsRefused(folder_.path(), {"holds no model"}));
  folder_.Write("pytorch_model.bin", "PK\x03\x04");
  EXPECT_TRUE(IsRefused(folder_.path(), {"pytorch_model.bin", "never unpickled"}));
}

TEST_F(FolderTest, FindsTheSplitsOfAGgufFromAnywhere) {
  folder_.Write("m-00001-of-00003.gguf",
                GgufWriter().Align(256).Text("general.architecture", "m").Split(0, 3, 2).Build());
  folder_.Write("m-00002-of-00003.gguf", GgufWriter().Split(1, 3, 2).Add("a").Build());
  folder_.Write("m-00003-of-00003.gguf", GgufWriter().Split(2, 3, 2).Add("b").Build());
  folder_.Write("mmproj-m.gguf", GgufWriter().Add("v").Build());
  fs::create_directory(folder_ / "links");
  Names entries{"", "m-00001-of-00003.gguf", "m-00003-of-00003.gguf"};
  if (Link("../m-00002-of-00003.gguf", "links/current.gguf"))
    entries.emplace_back("links/current.gguf");
  for (const std::string& entry : entries) {
    const Model model = DescribeModel(folder_ / entry);
    EXPECT_EQ(NamesOf(model.manifest.tensors()), both_);
    EXPECT_EQ(ReadData(TensorNamed(model.manifest, "b")), Pattern("b", 32));
    EXPECT_EQ(model.components[0].architecture, "m");
  }
  folder_.Write("m-00003-of-00003.gguf", GgufWriter().Split(2, 3, 3).Add("b").Add("c").Build());
  EXPECT_TRUE(IsRefused(folder_.path(), {"do not belong together"}));
  fs::rename(folder_ / "m-00003-of-00003.gguf", folder_ / "links/renamed.gguf");
  EXPECT_TRUE(IsRefused(folder_.path(), {"m-00003-of-00003.gguf", "missing"}));
  EXPECT_TRUE(IsRefused(folder_ / "links/renamed.gguf", {"one of 3 parts"}));
}

TEST_F(FolderTest, WillNotChooseAmongQuantizations) {
  for (const char* name : {"m.Q4_0.gguf", "m.Q8_0.gguf"})
    folder_.Write(name, GgufWriter().Add("a").Build());
  EXPECT_TRUE(IsRefused(folder_.path(), {"m.Q4_0.gguf, m.Q8_0.gguf", "name one"}));
}

TEST_F(FolderTest, ReadsThePipelineComponentsThatTheIndexNames) {
  folder_.Write("model_index.json", R"({"_class_name":"P", "requires_safety_checker":false,
    "safety_checker":[null,null], "scheduler":["diffusers","EulerScheduler"],
    "audio_vae":["diffusers","A"], "image_encoder":["transformers","I"],
    "text_encoder":["transformers","T"], "text_encoder_2":["transformers","T"],
    "transformer":["diffusers","D",{"subfolder":"dit","variant":"fp16"}]})");
  Put("audio_vae/diffusion_pytorch_model.safetensors", {"w"});
  Put("dit/diffusion_pytorch_model.safetensors", {"full"});
  Put("dit/diffusion_pytorch_model.fp16.safetensors", {"blocks.0.x.weight", "blocks.0.x.bias"});
  Put("text_encoder/model.safetensors", {"w"});
  Put("text_encoder_2/model.fp16.safetensors", {"w"});
  Put("transformer_ref/diffusion_pytorch_model.safetensors", {"unused"});
  Put("all-in-one.safetensors", {"unused"});

  const Model model = DescribeModel(folder_.path());
  EXPECT_EQ(NamesOf(model.manifest.weights()),
            (Names{"text_encoder/w", "text_encoder_2/w", "transformer/blocks.0.x", "audio_vae/w"}));
  EXPECT_TRUE(WarnsOnce(model.manifest, {"'image_encoder' has no weights"}));
  EXPECT_EQ(model.weights[2].block, "blocks.0");
  EXPECT_EQ(model.components[2].first_weight, 2);
  EXPECT_EQ(model.components[2].bytes, model.manifest.weights()[2].bytes);
  EXPECT_EQ(TensorsAt("model_index.json"), NamesOf(model.manifest.tensors()));
}

}  // namespace
}  // namespace libpager::test
