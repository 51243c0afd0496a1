#include "tools/pagerctl/stress_model.h"

#include <absl/cleanup/cleanup.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "libpager/device/host_device.h"

namespace libpager {
namespace {

namespace fs = std::filesystem;

int ReadFromMemory(void* user, uint64_t offset, void* out, uint64_t bytes) {
  std::memcpy(out, static_cast<const std::byte*>(user) + offset, bytes);
  return 0;
}

// A file of random bytes that has no name once this returns.
std::shared_ptr<const File> WriteRandomFile(Bytes bytes, Random& random) {
  const fs::path path =
      fs::temp_directory_path() / Format("pagerctl-stress-{:x}", std::random_device()());
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove(path, ignored);
  };
  std::ofstream out(path, std::ios::binary);
  std::vector<std::byte> chunk(std::min(bytes, kMiB));
  for (Bytes done = 0; done < bytes && out; done += chunk.size()) {
    FillRandom(random, chunk);
    out.write(reinterpret_cast<const char*>(chunk.data()),
              static_cast<std::streamsize>(chunk.size()));
  }
  if (!out.flush()) {
    Fail(PAGER_ERROR_IO, "cannot write {} to {}; set TMPDIR to a folder with room",
         FormatSize(bytes), path.string());
  }
  return std::make_shared<File>(path);
}

}  // namespace

void FillRandom(Random& random, std::span<std::byte> bytes) {
  const uint64_t seed = random();
  for (size_t at = 0; at < bytes.size(); at += sizeof seed) {
    const ChecksumWord word = ChecksumTerm(seed, at);
    std::memcpy(&bytes[at], &word, std::min(sizeof word, bytes.size() - at));
  }
}

StressModel::StressModel(unsigned number, Bytes bytes, Bytes largest_weight, uint64_t seed) {
  Random random(seed);
  const std::shared_ptr<const File> file = WriteRandomFile(bytes, random);
  const Bytes usual = std::clamp<Bytes>(bytes / 16, 1, largest_weight / 2);
  std::vector<std::byte> content;
  for (Bytes offset = 0; offset < bytes;) {
    const std::string weight = Format("model{}.weight{}", number, slices_.size());
    slices_.emplace_back();
    const Bytes limit = OneIn(random, 5) ? 1 + usual / 256 : OneIn(random, 8) ? 2 * usual : usual;
    for (const Bytes wanted : {1 + Below(random, limit), Below(random, 1 + limit / 64)}) {
      Tensor tensor{.name = Format("{}.{}", weight, manifest_->tensors().size()),
                    .bytes = std::min(wanted, bytes - std::min(bytes, offset)),
                    .origin = FileExtent{file, offset},
                    .tail_padding = OneIn(random, 8) ? Below(random, 600) : 0};
      content.resize(tensor.bytes);
      file->Read(offset, content);
      offset = RoundUp(offset + tensor.bytes, OneIn(random, 2) ? 8 : 1);
      if (OneIn(random, 6)) {
        std::byte* data = in_memory_.emplace_back(content).data();
        tensor.origin = OneIn(random, 2) ? Origin(CallerMemory{data})
                                         : Origin(CallerCallback{ReadFromMemory, data});
      }
      Add(std::move(tensor), weight, content, random);
    }
  }
}

void StressModel::Add(Tensor tensor, const std::string& weight, std::span<const std::byte> bytes,
                      Random& random) {
  const TensorId id = manifest_->Add(std::move(tensor), weight);
  const Bytes most = 1 + bytes.size() / (1 + Below(random, 3));
  for (Bytes offset = 0; offset < bytes.size(); offset += most) {
    const Bytes size = std::min(most, bytes.size() - offset);
    const ChecksumWord sum = Checksum(&bytes[offset], size);
    slices_.back().push_back({{id, offset, size}, sum, sum});
  }
}

void StressModel::Open(Pager& pager) { vbar_ = Vbar::Open(pager, manifest_); }

void StressModel::Close() {
  if (vbar_ != nullptr) vbar_->Close();
  vbar_.reset();
  for (std::vector<Slice>& slices : slices_) {
    for (Slice& slice : slices) slice.expected = slice.original;
  }
}

}  // namespace libpager
