#include "libpager/experts/expert_sources.h"

#include <cstring>

#include "libpager/device/expert_slots.h"
#include "libpager/os/parallel.h"
#include "libpager/pack/block.h"

namespace libpager {

ExpertSources::ExpertSources(Vbar& vbar, const ExpertMap& map)
    : vbar_(vbar),
      pager_(vbar.pager()),
      map_(map),
      table_(pager_.link(), map.layers() * map.RangesOf(0).size() * sizeof(Address)),
      table_address_(pager_.device().AddressOfPinned(table_.data())),
      layers_(map.layers()) {
  for (Layer& layer : layers_) layer.raw.resize(map.RangesOf(0).size());
  std::memset(table_.data(), 0, map.layers() * map.RangesOf(0).size() * sizeof(Address));
}

Address ExpertSources::TableOf(uint32_t layer) const {
  return table_address_ + layer * map_.RangesOf(0).size() * sizeof(Address);
}

std::atomic_ref<Address> ExpertSources::EntryOf(uint32_t layer, size_t range) const {
  auto* entries = reinterpret_cast<Address*>(table_.data()) + layer * map_.RangesOf(0).size();
  return std::atomic_ref(entries[range]);
}

// Kernels that are running read the same bytes at the old address and at the new.
void ExpertSources::Point(uint32_t layer, size_t range, Address address) {
  EntryOf(layer, range).store(address, std::memory_order_release);
}

std::optional<Copy> ExpertSources::RawCopyOf(uint32_t layer, size_t range, Address to) const {
  if ((EntryOf(layer, range).load() & kPackedSource) != 0) return {};
  Copy copy = layers_[layer].raw[range];
  copy.device = to;
  return copy;
}

bool ExpertSources::HasKernels() {
  if (has_kernels_) return *has_kernels_;
  bool has_them = pager_.options().kernels && !pager_.device().info().is_host;
  try {
    if (has_them) pager_.device().LoadKernels();
  } catch (const Error& error) {
    pager_.device().ThrowIfLost();
    pager_.log().Warn(Format("each layer of experts waits for the host: {}", error.what()));
    has_them = false;
  }
  return has_kernels_.emplace(has_them);
}

void ExpertSources::Update() {
  Packers packers(UsableCores());
  for (uint32_t layer = 0; layer < layers_.size(); ++layer) {
    if (layers_[layer].place == Place::kUnknown) Locate(layer, packers);
  }
  const Lock lock(pager_.lock());
  const SourceStack& source = vbar_.space().source;
  const auto is_edited = [&](const pager_range& range) {
    return source.overlays().Touches(range.tensor) || source.edits().Of(range.tensor) != nullptr;
  };
  uint32_t readable = 0;
  for (uint32_t index = 0; index < layers_.size(); ++index) {
    Layer& layer = layers_[index];
    const bool is_there = layer.place == Place::kCopy ||
                          (layer.place == Place::kFile && !source.origins().bypasses_cache());
    layer.is_readable = is_there && std::ranges::none_of(map_.RangesOf(index), is_edited);
    readable += layer.is_readable ? 1 : 0;
  }
  readable_layers_ = readable;
  version_ = source.version();
}

void ExpertSources::Locate(uint32_t layer, Packers& packers) {
  Place place = Place::kNowhere;
  if (HasKernels() && FindInFiles(layer)) {
    place = Place::kFile;
  } else if (HasKernels() && MakeCopy(layer, packers)) {
    place = Place::kCopy;
  }
  layers_[layer].place = place;
}

bool ExpertSources::FindInFiles(uint32_t layer) {
  const std::span<const pager_range> ranges = map_.RangesOf(layer);
  for (size_t index = 0; index < ranges.size(); ++index) {
    const auto [tensor, offset, bytes] = ranges[index];
    if (bytes == 0) continue;
    std::unique_lock lock(pager_.lock());
    const std::shared_ptr<Window> window = vbar_.space().source.origins().windows().Of(tensor);
    lock.unlock();
    if (window == nullptr || !pager_.host().registrar().Await(window)) return false;
    const Bytes start = OffsetOf(vbar_.manifest().tensors()[tensor]) + offset;
    layers_[layer].raw[index] = {0, window->At(start), bytes, window.get()};
    Point(layer, index, window->AddressOf(start));
  }
  return true;
}

bool ExpertSources::MayPack() const { return pager_.options().packing != PackingUse::kOff; }

// Once a layer has found no room, reading the others would be in vain.
bool ExpertSources::MakeCopy(uint32_t layer, Packers& packers) {
  if (is_out_of_ram_ || pager_.host().lockable() == 0) return false;
  Forms forms(map_.RangesOf(layer).size());
  try {
    if (MayPack()) forms = Pack(layer, packers);
  } catch (const Error& error) {
    if (error.status() != PAGER_ERROR_OUT_OF_MEMORY) throw;  // The packers need pinned RAM too.
  }
  is_out_of_ram_ = !Store(layer, forms, /*stores_raw=*/true);
  return !is_out_of_ram_;
}

void ExpertSources::StartPacking() {
  if (packing_.valid() || !MayPack()) return;
  std::vector<uint32_t> in_files;
  for (uint32_t layer = 0; layer < layers_.size(); ++layer) {
    if (layers_[layer].place == Place::kFile) in_files.push_back(layer);
  }
  packing_ = std::async(std::launch::async, [this, in_files = std::move(in_files)] {
    pager_.device().AdoptThread();
    try {
      Packers packers(std::max<size_t>(UsableCores() / 2, 1));
      for (const uint32_t layer : in_files) {
        const Forms forms = Pack(layer, packers);
        if (is_closing_ || !Store(layer, forms, /*stores_raw=*/false)) return;
      }
    } catch (const std::exception& error) {
      pager_.log().Info(Format("the experts are not packed: {}", error.what()));
    }
  });
}

// The first expert shows whether the others are worth trying.
ExpertSources::Forms ExpertSources::Pack(uint32_t layer, Packers& packers) {
  const std::span<const pager_range> ranges = map_.RangesOf(layer);
  const Bytes largest = map_.largest_part();
  Forms forms(ranges.size());
  if (largest < kTileBytes) return forms;
  std::atomic<size_t> next = 0;
  const auto pack_until = [&](size_t thread, size_t end) {
    pager_.device().AdoptThread();
    ExpertPacker& packer =
        packers[thread] ? *packers[thread] : packers[thread].emplace(pager_.link(), largest);
    for (size_t index = next++; index < end && !is_closing_; index = next++) {
      const uint32_t part = index % map_.parts();
      if ((map_.StrideOf(part) | map_.OffsetInSlot(layer, part)) % sizeof(Vector) != 0) continue;
      forms[index] = packer.Pack(vbar_.manifest().tensors()[ranges[index].tensor], ranges[index]);
    }
  };
  ParallelFor(1, [&](size_t thread) { pack_until(thread, map_.parts()); });
  if (std::ranges::all_of(forms, [](const auto& form) { return form.empty(); })) return forms;
  next = map_.parts();
  ParallelFor(packers.size(), [&](size_t thread) { pack_until(thread, ranges.size()); });
  return forms;
}

// Returns false if there is no room.
bool ExpertSources::Store(uint32_t layer, const Forms& forms, bool stores_raw) {
  const std::span<const pager_range> ranges = map_.RangesOf(layer);
  std::vector<Bytes> starts{0};
  for (size_t index = 0; index < ranges.size(); ++index) {
    const Bytes raw = stores_raw ? ranges[index].bytes : 0;
    const Bytes bytes = forms[index].empty() ? raw : forms[index].size();
    starts.push_back(starts.back() + RoundUp(bytes, sizeof(Vector)));
  }
  if (starts.back() == 0) return true;
  std::unique_ptr<PinnedCopy> copy = TakeRam(starts.back());
  if (copy == nullptr && stores_raw) copy = TakePageCacheOf(layer, starts.back());
  if (copy == nullptr) return false;
  ParallelFor(ranges.size(), [&](size_t index) {
    const auto [tensor, offset, bytes] = ranges[index];
    const HostSpan out = copy->span().subspan(starts[index]);
    std::ranges::copy(forms[index], out.begin());
    if (forms[index].empty() && stores_raw && bytes > 0)
      ReadOrigin(vbar_.manifest().tensors()[tensor].origin, offset, out.first(bytes));
  });
  bool is_packed = false;
  for (size_t index = 0; index < ranges.size(); ++index) {
    const Address address = copy->address() + starts[index];
    is_packed |= !forms[index].empty();
    if (forms[index].empty() && stores_raw)
      layers_[layer].raw[index] = {0, copy->span().data() + starts[index], ranges[index].bytes,
                                   copy.get()};
    if (!forms[index].empty() || stores_raw)
      Point(layer, index, forms[index].empty() ? address : address | kPackedSource);
  }
  copy_bytes_ += starts.back();
  packed_layers_ += is_packed ? 1 : 0;
  layers_[layer].copy = std::move(copy);
  return true;
}

// The copies last as long as the cache, so they leave the room that a write or a read needs.
std::unique_ptr<PinnedCopy> ExpertSources::TakeRam(Bytes bytes) {
  const Bytes limit = pager_.host().ledger()->limit();
  const Bytes left = Less(limit, pager_.host().tallies().in_place + bytes);
  if (left <
      std::min(vbar_.layout().minimum_budget() + 2 * pager_.host().arena().granule(), limit / 2))
    return nullptr;
  {
    const Lock lock(pager_.lock());
    if (!vbar_.keeper().MayPin() || bytes > pager_.host().ReadSpareRam()) return nullptr;
  }
  return PinnedCopy::TryMake(pager_.host(), bytes);
}

// A layer with a copy no longer needs its file, so RAM need not hold the model twice.
std::unique_ptr<PinnedCopy> ExpertSources::TakePageCacheOf(uint32_t layer, Bytes bytes) {
  AddressSpace& space = vbar_.space();
  {
    const Lock lock(pager_.lock());
    for (uint32_t index = 0; index <= layer; ++index) {
      if (index != layer && layers_[index].place != Place::kCopy) continue;
      for (const auto [tensor, offset, size] : map_.RangesOf(index)) {
        for (Page& page : space.In(space.layout.Pages(space.layout.Offset(tensor) + offset, size)))
          page.has_expert_copy = true;
      }
    }
    if (!pager_.host_budget().claims().Resize(space, bytes)) return nullptr;
    pager_.host_tier().NoteChange();
  }
  pager_.host().AwaitReleases();
  return TakeRam(bytes);
}

}  // namespace libpager
