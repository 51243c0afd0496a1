#include "tools/pagerctl/stress_model.h"

#include <cstdlib>
#include <cstring>

#include "libpager/device/host_device.h"
#include "libpager/os/scratch_file.h"

namespace libpager {
namespace {

int ReadFromMemory(void* user, uint64_t offset, void* out, uint64_t bytes) {
  std::memcpy(out, static_cast<const std::byte*>(user) + offset, bytes);
  return 0;
}

std::shared_ptr<const File> WriteTemporaryFile(Bytes bytes, Random& random, bool packs) try {
  return WriteRandomFile(ScratchFolder(), bytes, random, packs ? 0x1f : 0xff);
} catch (const Error& error) {
  Fail(error.status(), "{}; set TMPDIR to a folder with room", error.what());
}

}  // namespace

StressModel::StressModel(unsigned number, Bytes bytes, Bytes largest_weight, uint64_t seed) {
  Random random(seed);
  const std::shared_ptr<const File> file =
      WriteTemporaryFile(bytes, random, /*packs=*/number % 2 == 1);
  const Bytes usual = std::clamp<Bytes>(bytes / 16, 1, largest_weight / 2);
  std::vector<std::byte> content;
  for (Bytes offset = 0; offset < bytes;) {
    const std::string weight = Format("model{}.weight{}", number, slices_.size());
    slices_.emplace_back();
    const Bytes limit = OneIn(random, 5) ? 1 + usual / 256 : OneIn(random, 8) ? 2 * usual : usual;
    for (const Bytes wanted : {1 + Below(random, limit), Below(random, 1 + limit / 64)}) {
      Tensor tensor{.name = Format("{}.{}", weight, manifest_->tensors().size()),
                    .bytes = std::min(wanted, Less(bytes, offset)),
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
  // A mixture never packs its other weights, so only some models are one.
  if (number % 4 == 0)
    AddExperts(Format("model{}.experts", number), file,
               DivideUp(std::min(bytes, largest_weight), Bytes{2} * kExperts), random);
}

// A vbar cannot close before its cache has.
StressModel::~StressModel() {
  try {
    if (cache_) cache_->Close();
  } catch (const Error& error) {
    vbar_->pager().log().Warn(error.what());
  }
}

void StressModel::AddExperts(const std::string& name, const std::shared_ptr<const File>& file,
                             Bytes bytes, Random& random) {
  if (bytes > 16 && !OneIn(random, 4)) bytes = RoundDown(bytes, 16);
  for (uint32_t layer = 0; layer < kLayers; ++layer) {
    const Bytes offset = Below(random, bytes);
    Tensor stack{.name = Format("{}.{}", name, layer),
                 .bytes = kExperts * bytes,
                 .origin = FileExtent{file, offset}};
    std::vector<std::byte>& content = in_memory_.emplace_back(stack.bytes);
    file->Read(offset, content);
    if (layer == 1) stack.origin = CallerMemory{content.data()};
    const TensorId id = manifest_->Add(stack, stack.name, WeightKind::kRouted);
    for (Bytes start = 0; start < content.size(); start += bytes) {
      const ChecksumWord sum = Checksum(&content[start], bytes);
      experts_.push_back({{id, start, bytes}, sum, sum});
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

void StressModel::Open(Pager& pager) {
  vbar_ = Vbar::Open(pager, manifest_);
  if (experts_.empty()) return;
  std::vector<pager_range> ranges;
  ranges.reserve(experts_.size());
  for (const Slice& expert : experts_) ranges.push_back(expert.range);
  const auto edited = static_cast<TensorId>(ranges.back().tensor);
  vbar_->SetEdit({&edited, 1}, [](auto&&...) { return true; });
  cache_.emplace(*vbar_, pager_experts_options{.layer_count = kLayers,
                                               .expert_count = kExperts,
                                               .part_count = 1,
                                               .routed_count = kRouted,
                                               .ranges = ranges.data()});
}

void StressModel::Close() {
  if (cache_) cache_->Close();
  cache_.reset();
  if (vbar_ != nullptr) vbar_->Close();
  vbar_.reset();
  for (std::vector<Slice>& slices : slices_) {
    for (Slice& slice : slices) slice.expected = slice.original;
  }
}

}  // namespace libpager
