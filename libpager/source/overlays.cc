#include "libpager/source/overlays.h"

#include <algorithm>

#include "libpager/base/ordering.h"
#include "libpager/os/scratch_file.h"

namespace libpager {
namespace {

constexpr Bytes kSpillStep = 16 * kMiB;  // Each step is watched for a stall by itself.

std::shared_ptr<const DirectFile> CreateSpillFile(HostPool& pool) {
  const char* purpose = "spill edited weights, which the host budget cannot hold, to (see TMPDIR)";
  return pool.OpenDirect(CreateScratchFile(ScratchFolder(), purpose), FileAccess::kReadAndWrite);
}

}  // namespace

void Spill::Write(Link& link, const std::string& label) const {
  if (Keeps(Ordering::kSpillAfterWriteBack) && written != nullptr) link.Wait(*written);
  Bytes to = offset;
  for (Bytes done = 0; done < buffer->bytes(); done += kSpillStep) {
    const Link::Reading writing(link, label);
    for (const HostSpan span : buffer->Spans(done, kSpillStep)) {
      file->WriteBlocks(to, span);
      to += span.size();
    }
  }
}

bool Overlays::TouchesPage(PageId page) const {
  return std::ranges::any_of(layout_.Segments(page),
                             [&](const Segment& segment) { return IsWritten(segment); });
}

std::vector<const Segment*> Overlays::UnwrittenOf(TensorId tensor) const {
  std::vector<const Segment*> found = layout_.SegmentsOf({&tensor, 1});
  std::erase_if(found, [&](const Segment* segment) { return IsWritten(*segment); });
  return found;
}

std::vector<const Segment*> Overlays::SegmentsOf(std::span<const TensorId> tensors) const {
  std::vector<const Segment*> found = layout_.SegmentsOf(tensors);
  std::erase_if(found, [&](const Segment* segment) { return !IsWritten(*segment); });
  return found;
}

void Overlays::Describe(const Request& request, Recipe& recipe) const {
  for (const Segment& segment : request.segments) {
    const Edit& edit = Of(segment);
    const Address to = request.base + segment.vbar_offset;
    if (edit.buffer != nullptr) {
      recipe.AddCopies(edit.buffer, segment.bytes, to);
    } else if (edit.spilled) {
      recipe.reads.push_back({to, segment.bytes, edit.slot.get(), 0, nullptr, file_});
    } else {
      Request part = request;
      part.segments = {&segment, 1};
      below_.Describe(part, recipe);
    }
  }
}

void Overlays::Adopt(const Overlay& overlay, const FencePtr& written) {
  const Segment& segment = *overlay.segment;
  Edit& edit = Of(segment);
  edit.written = written;
  if (edit.buffer != nullptr) return;
  edit.buffer = overlay.buffer;
  bytes_in_ram_ += segment.bytes;
  if (std::exchange(edit.spilled, false)) spilled_bytes_ -= segment.bytes;
  written_[segment.tensor] = 1;
}

bool Overlays::HasLanded(const Segment& segment) const {
  return Of(segment).written == nullptr || Of(segment).written->Done();
}

void Overlays::AwaitLanding(const Segment& segment) const {
  if (Of(segment).written != nullptr && Keeps(Ordering::kTableCopyAfterWriteBack))
    pool_.link().Wait(*Of(segment).written);
}

Spill Overlays::BeginSpill(const Segment& segment) {
  if (file_ == nullptr) file_ = CreateSpillFile(pool_);
  Edit& edit = Of(segment);
  if (edit.slot == nullptr) {
    edit.slot = std::make_unique<Origin>(FileExtent{file_->file(), file_bytes_});
    file_bytes_ += edit.buffer->bytes();
  }
  return {&segment, edit.buffer, edit.written, file_, std::get<FileExtent>(*edit.slot).offset};
}

bool Overlays::FinishSpill(const Spill& spill) {
  Edit& edit = Of(*spill.segment);
  if (edit.buffer != spill.buffer) return false;
  edit.buffer = nullptr;
  edit.written = nullptr;
  edit.spilled = true;
  bytes_in_ram_ -= spill.segment->bytes;
  spilled_bytes_ += spill.segment->bytes;
  return true;
}

void Overlays::Drop(std::span<const Segment* const> segments) {
  for (const Segment* segment : segments) {
    if (!IsWritten(*segment)) continue;
    Edit& edit = Of(*segment);
    (edit.spilled ? spilled_bytes_ : bytes_in_ram_) -= segment->bytes;
    edit = {.slot = std::move(edit.slot)};
    written_[segment->tensor] = 0;
  }
  if (bytes_in_ram_ + spilled_bytes_ == 0) Clear();
}

void Overlays::Clear() {
  for (Edit& edit : edits_) edit = {};
  written_.assign(written_.size(), 0);
  file_ = nullptr;
  file_bytes_ = bytes_in_ram_ = spilled_bytes_ = 0;
}

}  // namespace libpager
