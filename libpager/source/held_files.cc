#include "libpager/source/held_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "libpager/base/error.h"
#include "libpager/os/scratch_file.h"

namespace libpager {
namespace {

std::shared_ptr<const File> ToHold(std::shared_ptr<const File> file, Log& log) {
  if (file->guard() == nullptr) return file;
  if (file->guard()->is_inherited()) file = file->OpenAgain();
  if (file->guard()->Take([] {}) != nullptr) return file;
  const std::string path = Printable(file->path());
  log.Warn(
      Format("{} is open for writing, so it is paged from a copy; close it to save that", path));
  return CopyToScratchFile(*file,
                           Format("copy {}, which is open for writing, to (see TMPDIR)", path));
}

}  // namespace

std::shared_ptr<const Manifest> WithFilesToHold(std::shared_ptr<const Manifest> manifest,
                                                Log& log) {
  std::map<const File*, std::shared_ptr<const File>> replacements;
  for (const std::shared_ptr<const File>& file : manifest->Files()) {
    if (auto held = ToHold(file, log); held != file) replacements[file.get()] = std::move(held);
  }
  if (replacements.empty()) return manifest;
  auto other = std::make_shared<Manifest>(*manifest);
  other->ReplaceFiles(replacements);
  return other;
}

HeldFiles::HeldFiles(const Manifest& manifest, Link& link)
    : link_(link),
      patience_(std::min(FileGuard::kPatience, link.stall_limit())),
      drainer_([&link] { link.device().AdoptThread(); }) {
  std::set<FileGuard*> seen{nullptr};
  for (const Tensor& tensor : manifest.tensors()) {
    const auto* extent = std::get_if<FileExtent>(&tensor.origin);
    FileGuard* guard = guard_of_.emplace_back(extent != nullptr ? extent->file->guard() : nullptr);
    if (!seen.insert(guard).second) continue;
    guards_.push_back(guard);
    if (holds_.emplace_back(guard->Take([this] { Drain(); })) == nullptr) {
      Fail(PAGER_ERROR_BUSY, "{} is open for writing", Printable(extent->file->path()));
    }
  }
}

void HeldFiles::BeforeUse(std::optional<TensorId> tensor) {
  if (are_all_leased()) return;
  const uint64_t alarms = FileGuard::alarms();
  if (const uint64_t news = alarms + FileWatch::ReadAll(); news != checked_at_) {
    for (FileGuard* guard : guards_) guard->Check(patience_);
    if (std::ranges::all_of(guards_, &FileGuard::is_leased)) leased_at_ = alarms;
    checked_at_ = news;
  }
  if (tensor && guard_of_[*tensor] != nullptr) guard_of_[*tensor]->Check(patience_);
}

void HeldFiles::ThrowIfChanged() const {
  const uint64_t alarms = FileGuard::alarms();
  if (alarms == unchanged_at_) return;
  for (FileGuard* guard : guards_) {
    if (guard->has_changed()) guard->Check();
  }
  unchanged_at_ = alarms;
}

void HeldFiles::Vouch() {
  for (FileGuard* guard : guards_) guard->Vouch(patience_);
}

std::vector<FileGuard::Pass> HeldFiles::Lend() {
  std::vector<FileGuard::Pass> passes;
  passes.reserve(guards_.size());
  for (FileGuard* guard : guards_) passes.push_back(guard->Lend(patience_));
  return passes;
}

void HeldFiles::NoteRead(const FencePtr& end) {
  const Lock lock(mutex_);
  reads_in_place_.Add(end);
}

// The guards' thread serves every device, so it cannot be set up for this one.
void HeldFiles::Drain() noexcept try {
  const auto wait = [this] {
    FenceSet reads = link_.Uploads();
    {
      const Lock lock(mutex_);
      reads.Add(reads_in_place_);
    }
    link_.Wait(reads);
  };
  drainer_.Submit(wait).get();
} catch (const std::exception& error) {
  link_.log().Warn(Format("cannot wait for the copies from a file: {}", error.what()));
}

}  // namespace libpager
