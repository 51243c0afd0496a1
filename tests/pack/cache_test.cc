#include "libpager/pack/cache.h"

#include <gmock/gmock.h>

#include <fstream>
#include <random>

#include "libpager/base/error.h"
#include "libpager/pack/cache_folder.h"
#include "libpager/pack/cache_format.h"
#include "libpager/pack/cache_writer.h"
#include "tests/support/scoped_variable.h"
#include "tests/support/temp_folder.h"

namespace libpager {
namespace {

using ::testing::HasSubstr;
namespace fs = std::filesystem;

class Caches : public ::testing::Test {
 protected:
  static constexpr Bytes kFirst = kTileBytes + 100;

  void SetUp() override { Pack({kFirst, 50}); }

  static std::string Contents() {
    std::string contents(8 + kFirst + 50, '\0');
    for (size_t at = 0; at < contents.size(); ++at) contents[at] = static_cast<char>(at * at % 7);
    return contents;
  }

  Packing Pack(const std::vector<Bytes>& sizes, const std::function<void(Bytes)>& progress = {}) {
    const auto file = std::make_shared<const File>(path_);
    Manifest manifest;
    for (const Bytes bytes : sizes) {
      const std::string name = std::to_string(manifest.bytes());
      manifest.Add({.name = name,
                    .dtype = "U8",
                    .bytes = bytes,
                    .origin = FileExtent{file, 8 + manifest.bytes()}},
                   name);
    }
    cache_path_ = CachePath(*file);
    return WriteCaches(manifest, progress);
  }

  std::optional<Cache> Open() const { return Cache::Open(std::make_shared<const File>(path_)); }

  // Why the cache cannot be used. Empty if it can.
  std::string Fault() const try {
    Open();
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  static void Flip(const fs::path& path, Bytes at, char bits = 1) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const auto byte = static_cast<char>(file.seekg(static_cast<std::streamoff>(at)).get());
    file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte ^ bits));
  }

  static void SetModelPath(const std::string& cache, const std::string& model) {
    CacheDirectory directory = CacheDirectory::Read(File(cache));
    const Bytes tiles_end = fs::file_size(cache) - directory.Tail().size();
    fs::resize_file(cache, tiles_end);
    directory.model_path = model;
    const CacheHeader header = directory.Header();
    const Descriptor file = Reopen(OpenToRead(cache), FileAccess::kReadAndWrite);
    WriteAt(file, 0, std::as_bytes(std::span(&header, 1)), cache);
    WriteAt(file, tiles_end, directory.Tail(), cache);
  }

  test::TempFolder folder_;
  std::string path_ = folder_.Write("model.bin", Contents());
  const test::ScopedVariable caches_{"XDG_CACHE_HOME", folder_.path()};
  std::string cache_path_;
};

// What users have stored must open in every later release. A new format needs a new version.
TEST_F(Caches, FormatTwoIsFormatOneWithTheModelsPath) {
  const File cache(cache_path_);
  CacheDirectory directory = CacheDirectory::Read(cache);
  EXPECT_EQ(directory.model_path, RealPath(path_));
  std::vector<std::byte> bytes(cache.size() - directory.Tail().size());
  cache.Read(0, bytes);
  directory.model_path.clear();
  CacheHeader header = directory.Header();
  EXPECT_EQ(std::exchange(header.version, 1), 2U);
  header.checksum = header.Sum();
  std::ranges::copy(std::as_bytes(std::span(&header, 1)), bytes.begin());
  std::ranges::copy(directory.Tail(), std::back_inserter(bytes));
  EXPECT_EQ(std::pair(bytes.size(), SumOf(bytes)),
            std::pair(size_t{10288}, uint64_t{5956088529587471549}));
}

TEST_F(Caches, OneFromTheOtherSystemIsFoundByItsModelsBytesAndIsNoOrphan) {
  const std::string foreign = JoinPath(FolderOf(cache_path_), "model.bin-0123456789abcdef.pack");
  const std::string local = CacheDirectory::Read(File(cache_path_)).model_path;
  fs::rename(cache_path_, foreign);
  EXPECT_FALSE(Open()) << "that could be the cache of another file on this system";

  SetModelPath(foreign, local.starts_with('/') ? R"(D:\models\model.bin)" : "/models/model.bin");
  EXPECT_EQ(Open().value().Covering(8, kFirst + 50).size(), 2U);
  EXPECT_FALSE(ListCaches().at(0).is_orphan);
  Flip(path_, 8);
  EXPECT_FALSE(Open()) << "it is of another model with that name and size";
}

TEST_F(Caches, OnlyWhatWasPackedIsCovered) {
  std::optional<Cache> cache = Open();
  EXPECT_EQ(cache->Covering(8, kFirst + 50).size(), 2U);
  EXPECT_EQ(cache->Covering(9, kFirst - 1).size(), 1U);
  EXPECT_TRUE(cache->Covering(7, 2).empty());
  EXPECT_TRUE(cache->Covering(8 + kFirst, 51).empty());
  cache.reset();
  fs::remove(cache_path_);
  EXPECT_FALSE(Open());
}

TEST_F(Caches, AWrongBitOutsideTheTilesIsFound) {
  ASSERT_EQ(Fault(), "");
  const Bytes size = fs::file_size(cache_path_);
  const Bytes tail = CacheDirectory::Read(File(cache_path_)).Tail().size();
  for (Bytes at = 0; at < size; at += at < 48 || at + 16 > size ? 1 : 31) {
    if (at >= sizeof(CacheHeader) && at < size - tail) continue;
    Flip(cache_path_, at);
    EXPECT_THAT(Fault(), ::testing::AnyOf(HasSubstr("is damaged"), HasSubstr("from a newer")))
        << at;
    Flip(cache_path_, at);
  }
  for (const Bytes length : {size + 1, size - 1, size / 2, Bytes{48}, Bytes{5}, Bytes{0}}) {
    fs::resize_file(cache_path_, length);
    EXPECT_THAT(Fault(), HasSubstr("is damaged")) << length;
  }
}

TEST_F(Caches, ANewerOneIsNamedAsSuch) {
  Flip(cache_path_, offsetof(CacheHeader, version), 1);
  EXPECT_THAT(Fault(), HasSubstr("is from a newer libpager (format 3; this one reads 2)"));
}

TEST_F(Caches, AModelOfAnotherSizeMakesItStale) {
  fs::resize_file(path_, fs::file_size(path_) + 1);
  EXPECT_THAT(Fault(), HasSubstr("is stale"));
}

TEST_F(Caches, AFailedPackingLeavesTheOldCacheAndNothingElse) {
  EXPECT_THROW(Pack({10, 10, 10, 10},
                    [](Bytes done) {
                      if (done > 10) Fail(PAGER_ERROR_IO, "the disk is full");
                    }),
               Error);
  EXPECT_EQ(Open()->Covering(8, kFirst + 50).size(), 2U);
  EXPECT_EQ(NamesIn(FolderOf(cache_path_)).size(), 1U);
}

TEST_F(Caches, ALargeTensorThatDoesNotShrinkIsLeftOut) {
  std::mt19937 random(1);
  std::string noise(8 + kMiB, '\0');
  std::ranges::generate(noise, random);
  path_ = folder_.Write("noise.bin", noise + std::string(kTileBytes, '\0'));
  EXPECT_EQ(Pack({kMiB}).by_dtype.at("U8").packed, kMiB);
  EXPECT_FALSE(fs::exists(cache_path_));
  Pack({kMiB, kTileBytes});
  EXPECT_LT(fs::file_size(cache_path_), kTileBytes);
}

}  // namespace
}  // namespace libpager
