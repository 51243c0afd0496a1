#include "libpager/source/origins.h"

#include "libpager/plan/sources.h"

namespace libpager {

Origins::Origins(const Manifest& manifest, HostPool& pool, std::shared_ptr<CacheClaim> claim)
    : manifest_(manifest),
      pool_(pool),
      files_(manifest, pool.link()),
      claim_(std::move(claim)),
      windows_(manifest, pool.link(), pool.registrar(), claim_) {
  for (const Tensor& tensor : manifest.tensors()) {
    // Memory that is not pinned already is staged. It could be a private file mapping, and the
    // driver can hang when it registers one.
    const auto* memory = std::get_if<CallerMemory>(&tensor.origin);
    in_pinned_memory_.push_back(memory != nullptr && tensor.bytes > 0 &&
                                pool.link().device().IsPinned(memory->data, tensor.bytes));
    if (tensor.tail_padding > 0 && !zeros_) zeros_.emplace(pool.link(), 0);
  }
  if (bypasses_cache()) OpenDirectFiles();
}

void Origins::OpenDirectFiles() {
  for (const std::shared_ptr<const File>& file : manifest_.Files()) {
    if (!direct_files_.contains(file.get()))
      direct_files_.emplace(file.get(), pool_.OpenDirect(file));
  }
}

std::shared_ptr<CacheClaim> Origins::ExchangeClaim(std::shared_ptr<CacheClaim> claim,
                                                   std::vector<bool> uncached) {
  OpenDirectFiles();
  uncached_ = std::move(uncached);
  return std::exchange(claim_, std::move(claim));
}

Mappings Origins::BypassCache() {
  OpenDirectFiles();
  claim_->Forfeit();
  uncached_.clear();
  return Close();
}

void Origins::Describe(const Request& request, Recipe& recipe) const {
  for (const Segment& segment : request.segments) {
    const Address to = request.base + segment.vbar_offset;
    const Origin& origin = manifest_.tensors()[segment.tensor].origin;
    if (segment.is_padding) {
      zeros_->AddCopies(to, segment.bytes, recipe.copies);
    } else if (in_pinned_memory_[segment.tensor]) {
      auto* data = const_cast<std::byte*>(std::get<CallerMemory>(origin).data);
      recipe.copies.push_back({to, data + segment.tensor_offset, segment.bytes, data});
    } else {
      Read& read = recipe.reads.emplace_back(
          Read{to, segment.bytes, &origin, segment.tensor_offset, windows_.Of(segment.tensor)});
      if (read.extent() == nullptr) continue;
      if (bypasses_cache() || IsUncached(request.page))
        read.direct = direct_files_.at(read.extent()->file.get());
      read.leaves_cache =
          request.stays && !bypasses_cache() && pool_.link().device().info().is_unified;
    }
  }
}

bool Origins::MostlyStaged() const {
  if (pool_.link().device().info().is_host) return false;  // It reads straight into its frames.
  const bool locks_copies = bypasses_cache() && pool_.lockable() >= pool_.ledger()->limit() / 2;
  Bytes direct = 0;
  for (TensorId id = 0; id < in_pinned_memory_.size(); ++id) {
    const Tensor& tensor = manifest_.tensors()[id];
    const Window* window = windows_.Of(id).get();
    if (in_pinned_memory_[id] || (window != nullptr && window->state != Window::State::kRefused) ||
        (locks_copies && std::holds_alternative<FileExtent>(tensor.origin))) {
      direct += tensor.bytes;
    }
  }
  return direct < manifest_.bytes() / 2;
}

bool Origins::MayReadInPlace(TensorId id) const {
  const Window* window = windows_.Of(id).get();
  return window != nullptr && window->state != Window::State::kRefused &&
         LiesReadableInPlace(manifest_.tensors()[id]);
}

std::optional<Address> Origins::AddressInPlace(TensorId tensor) const {
  if (!pool_.registrar().Await(windows_.Of(tensor))) return {};
  return windows_.Of(tensor)->AddressOf(OffsetOf(manifest_.tensors()[tensor]));
}

}  // namespace libpager
