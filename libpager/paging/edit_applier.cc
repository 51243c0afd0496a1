#include "libpager/paging/edit_applier.h"

#include <algorithm>

#include "libpager/base/ordering.h"

namespace libpager {
namespace {

std::vector<RepeatableEdits::Ptr> EditsOf(const AddressSpace& space, const Lease& lease) {
  if (space.source.edits().empty()) return {};
  std::vector<TensorId> tensors;
  for (const Lease::Span& span : lease.spans) tensors.push_back(span.tensor);
  return space.source.edits().Of(tensors);
}

}  // namespace

void WidenToEdits(const AddressSpace& space, Lease& lease) {
  for (const RepeatableEdits::Ptr& edit : EditsOf(space, lease)) {
    for (const TensorId id : edit->tensors) {
      const Tensor& tensor = space.manifest.tensors()[id];
      const auto spans = std::ranges::equal_range(lease.spans, id, {}, &Lease::Span::tensor);
      if (std::ranges::find(spans, tensor.bytes, &Lease::Span::bytes) != spans.end()) continue;
      lease.spans.insert(spans.end(), {id, 0, tensor.bytes});
      lease.pages.push_back(
          space.layout.Pages(space.layout.Offset(id), tensor.bytes + tensor.tail_padding));
    }
  }
}

bool EditApplier::LacksEdit(const Segment& segment) const {
  const std::vector<bool>& unedited = space_.PageOf(segment).unedited;
  return !unedited.empty() && unedited[IndexOf(segment)];
}

std::optional<Obstacle> EditApplier::Claim() {
  std::vector<RepeatableEdits::Ptr> lacking;
  for (const RepeatableEdits::Ptr& edit : EditsOf(space_, lease_)) {
    if (edit->is_being_applied) {
      Fail(PAGER_ERROR_BUSY, "'{}' is busy: another pin is applying its edit",
           Printable(space_.manifest.tensors()[edit->tensors.front()].name));
    }
    const auto count = std::ranges::count_if(
        edit->segments, [&](const Segment* segment) { return LacksEdit(*segment); });
    if (count == 0) continue;
    if (count < std::ssize(edit->segments) || edit->has_failed) return Reload(*edit);
    lacking.push_back(edit);
  }
  claimed_ = std::move(lacking);
  for (const RepeatableEdits::Ptr& edit : claimed_) edit->is_being_applied = true;
  return Obstacle{};
}

// No lease is reading those bytes: it would hold all of the edit's pages, with the edit.
std::optional<Obstacle> EditApplier::Reload(RepeatableEdit& edit) {
  std::vector<const Segment*> changed = edit.segments;
  if (!edit.has_failed)
    std::erase_if(changed, [&](const Segment* segment) { return LacksEdit(*segment); });
  for (const Segment* segment : changed) {
    if (Obstacle filling = space_.PageOf(*segment).Settle()) return filling;
  }
  for (const Segment* segment : changed) {
    Page& page = space_.PageOf(*segment);
    if (!page.held) continue;
    page.missing.resize(space_.layout.Segments(page.id).size());
    page.missing[IndexOf(*segment)] = true;
  }
  edit.has_failed = false;
  return {};
}

void EditApplier::Apply() {
  for (; !claimed_.empty(); claimed_.erase(claimed_.begin())) {
    RepeatableEdit& edit = *claimed_.front();
    std::vector<Address> addresses;
    addresses.reserve(edit.tensors.size());
    for (const TensorId tensor : edit.tensors) addresses.push_back(lease_.AddressOf(tensor));
    bool has_succeeded = false;
    try {
      has_succeeded = edit.apply(addresses, lease_.stream);
    } catch (...) {
      Finish(edit, false);
      throw;
    }
    Finish(edit, has_succeeded);
    if (!has_succeeded) {
      Fail(PAGER_ERROR_IO, "the edit of '{}' failed",
           Printable(space_.manifest.tensors()[edit.tensors.front()].name));
    }
  }
}

// One that failed may have queued work too.
void EditApplier::Finish(RepeatableEdit& edit, bool has_succeeded) {
  FenceSet work;
  {
    const Lock lock(pager_.lock());
    edit.has_failed = true;  // Until its end has a fence, which can fail too.
    work.Add(RecordEnd());
    for (const Segment* segment : edit.segments) {
      Page& page = space_.PageOf(*segment);
      if (Keeps(Ordering::kEditCountsAsWrite)) page.writes.Add(work);
      if (!has_succeeded) continue;
      page.unedited[IndexOf(*segment)] = false;
      if (std::ranges::count(page.unedited, true) == 0) page.unedited.clear();
    }
    if (has_succeeded) edit.has_failed = edit.is_being_applied = false;
  }
  if (pager_.options().sync || pager_.options().check)
    pager_.lock().Wait(work, space_.counters.host_waits, lease_.Name(space_.manifest));
}

// With no fence for that work, its memory has to stay pinned for good, as after a failed unpin.
FencePtr EditApplier::RecordEnd() {
  for (int tries = 0; lease_.stream; ++tries) {
    try {
      return pager_.link().events().Record(*lease_.stream);
    } catch (const Error&) {
      if (pager_.device().lost()) throw;
      if (tries == 0) continue;
      lease_.lessor = nullptr;
      throw;
    }
  }
  return nullptr;
}

void EditApplier::Abandon() {
  for (const RepeatableEdits::Ptr& edit : std::exchange(claimed_, {}))
    edit->is_being_applied = false;
}

}  // namespace libpager
