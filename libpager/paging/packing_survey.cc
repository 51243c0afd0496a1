#include "libpager/paging/packing_survey.h"

#include "libpager/base/ordering.h"
#include "libpager/os/parallel.h"

namespace libpager {
namespace {

// Packing and going raw again each reload the model, which fewer steps than this do not repay.
constexpr uint64_t kStepsThatRepay = 16;
constexpr uint64_t kMostPatience = 1024;

bool MayPack(const Pager& pager, const AddressSpace& space) {
  const DeviceInfo& device = pager.device().info();
  return PackingOn(pager.options(), device.is_host, device.path) != PackingUse::kOff &&
         !space.manifest.HasRoutedWeights();
}

// Null if the model has none that can be used.
std::unique_ptr<CachedPages> OpenCaches(Pager& pager, const AddressSpace& space) try {
  auto caches = std::make_unique<CachedPages>(space.manifest, space.layout, pager.host());
  return caches->empty() ? nullptr : std::move(caches);
} catch (const Error& error) {
  pager.log().Warn(error.status() == PAGER_ERROR_BAD_FILE
                       ? Format("{}; {}", error.what(), kPackAgain)
                       : Format("the packed cache is ignored: {}", error.what()));
  return nullptr;
}

}  // namespace

PackingSurvey::PackingSurvey(Pager& pager, AddressSpace& space)
    : pager_(pager),
      space_(space),
      is_off_(!MayPack(pager, space)),
      thread_([&device = pager.device()] { device.AdoptThread(); }) {}

bool PackingSurvey::IsUnknown(PageId page) const {
  return space_.source.packed().ContentOf(page) == 0 &&
         DeviceEncoder::CanEncode(space_.layout, page);
}

std::vector<PageId> PackingSurvey::UnknownPages() const {
  std::vector<PageId> pages;
  for (const Page& page : space_.pages) {
    if (page.slot != kNoSlot && IsUnknown(page.id)) pages.push_back(page.id);
  }
  return pages;
}

bool PackingSurvey::HasWork() {
  const std::array basis{space_.plans_made(), space_.source.version(), written_steps_};
  if (is_off_ || std::exchange(basis_, basis) == basis || space_.plan().ring_slots == 0)
    return false;
  return (has_packed_pages_ && WantsCaches()) || !UnknownPages().empty();
}

// They serve only pages that would be read from disk in every step.
bool PackingSurvey::WantsCaches() const {
  return !has_tried_caches_ && space_.source.origins().bypasses_cache();
}

bool PackingSurvey::EndStep() {
  if (std::exchange(is_written_, false)) {
    if (std::exchange(has_published_, false))
      patience_ = quiet_steps_ < patience_ + kStepsThatRepay
                      ? std::min(4 * patience_ + 4, kMostPatience)
                      : 0;
    ++written_steps_;
    quiet_steps_ = 0;
  } else {
    ++quiet_steps_;
  }
  return (is_busy() || quiet_steps_ > patience_) && Advance();
}

Obstacle PackingSurvey::Unfinished() const { return UnlessReady(task_); }

bool PackingSurvey::Advance() try {
  if (Unfinished()) return false;
  if (task_.valid()) std::exchange(task_, {}).get();
  if (opened_ != nullptr) space_.source.packed().UseCaches(std::move(opened_));
  if (stage_ == Stage::kCoding) return Publish();
  if (stage_ == Stage::kCounting) {
    task_ = thread_.Submit([this, counting = std::exchange(counting_, {})] {
      if (Keeps(Ordering::kCodesAfterCount)) pager_.link().Wait(counting);
      MakeCodes();
    });
    stage_ = Stage::kCoding;
  } else if (stage_ == Stage::kLoading || HasWork()) {
    const bool opens_caches = WantsCaches();
    has_tried_caches_ |= opens_caches;
    stage_ = encoder_ && !opens_caches ? Stage::kCounting : Stage::kLoading;
    if (stage_ == Stage::kLoading) task_ = thread_.Submit([=, this] { Load(opens_caches); });
  }
  return false;
} catch (const std::exception& error) {
  pager_.log().Info(Format("the model does not pack itself: {}", error.what()));
  is_off_ = true;
  stage_ = Stage::kIdle;
  return false;
}

void PackingSurvey::Load(bool opens_caches) {
  if (!encoder_) encoder_.emplace(pager_.link(), space_.manifest, space_.layout);
  if (opens_caches) opened_ = OpenCaches(pager_, space_);
}

// Each page that is used before this ends crosses the link raw once more.
void PackingSurvey::MakeCodes() {
  std::vector<decltype(counted_)::pointer> pages;
  pages.reserve(counted_.size());
  for (auto& page : counted_) pages.push_back(&page);
  const auto code = [&](size_t i) {
    pages[i]->second.shape = encoder_->MakeCodes(pages[i]->first);
  };
  ParallelFor(pages.size(), code, DivideUp(UsableCores(), 2));
}

void PackingSurvey::Count(Page& page) {
  // One that was edited since it was counted waits for the next round.
  if (!IsUnknown(page.id) || counted_.contains(page.id)) return;
  const uint64_t content = space_.source.packed().BeginForm(page.id);
  const Lane::Queued queued = encoder_->Count(
      page.id, page.address, Keeps(Ordering::kCountAfterFill) ? page.writes : FenceSet());
  if (Keeps(Ordering::kCountCountsAsRead)) page.reads.Add(queued.fence);
  counting_.Add(queued.fence);
  if (queued.error) std::rethrow_exception(queued.error);
  counted_[page.id].content = content;
}

bool PackingSurvey::Publish() {
  PackedSource& packed = space_.source.packed();
  const uint64_t version = packed.version();
  PackedSize size;
  for (const auto& [page, one] : std::exchange(counted_, {})) {
    const auto& [content, shape] = one;
    packed.SetShape(page, content, shape);
    size.raw += space_.layout.Payload(page);
    size.packed += shape.bytes > 0 ? shape.bytes : space_.layout.Payload(page);
  }
  stage_ = Stage::kIdle;
  if (size.raw > 0)
    pager_.log().Info(
        Format("{} of the model packs to {}", FormatSize(size.raw), FormatSize(size.packed)));
  if (packed.version() == version) return false;
  has_published_ = has_packed_pages_ = true;
  space_.planner.StartPacking(pager_.device(), pager_.options().packing == PackingUse::kAlways);
  return true;
}

}  // namespace libpager
