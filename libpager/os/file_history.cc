#include "libpager/os/file_history.h"

#include "libpager/base/error.h"
#include "libpager/os/parallel.h"

namespace libpager {

FileHistory::FileHistory(std::shared_ptr<const Descriptor> file, std::string path)
    : file_(std::move(file)),
      path_(std::move(path)),
      watch_(FileWatch::Of(*file_)),
      accepted_(Look()),
      size_(accepted_.stamp.size) {}

// The stamp is read last, so that no event is spent before the change of dates that it explains.
FileHistory::Evidence FileHistory::Look() const {
  if (!watch_) return {StampOf(*file_, path_)};
  const FileEvents events = watch_->Read();
  return {StampOf(*file_, path_), events};
}

std::optional<FileEvents> FileHistory::EventsSince(const Evidence& now) const {
  const std::optional<FileEvents>& before = accepted_.events;
  if (!now.events || !before || now.events->overflows != before->overflows) return {};
  return FileEvents{now.events->writes - before->writes,
                    now.events->writers_gone - before->writers_gone,
                    now.events->other_changes - before->other_changes};
}

std::optional<std::string> FileHistory::ProofOfChange(const Evidence& now) const {
  if (now.stamp.size != size_) return Format("from {} bytes to {}", size_, now.stamp.size);
  if (EventsSince(now).value_or(FileEvents()).writes > 0) return "it was written to";
  return {};
}

bool FileHistory::AreDatesExplained(const Evidence& now) const {
  if (HasSameStamp(now.stamp)) return true;
  const std::optional<FileEvents> events = EventsSince(now);
  // Another machine could have written, and set the date back, with no event here.
  return events &&
         (events->other_changes > 0 ||
          (watch_->sees_every_writer() && now.stamp.modified_ns == accepted_.stamp.modified_ns));
}

bool FileHistory::HasHadNoWriter(const Evidence& now) const {
  const std::optional<FileEvents> events = EventsSince(now);
  return events && events->writes == 0 && events->writers_gone == 0;
}

std::optional<FileHistory::Fingerprint> FileHistory::TakeFingerprint(
    Clock::time_point deadline) const noexcept try {
  constexpr Bytes kPart = kMiB;  // It is hashed while the core's cache has it.
  Fingerprint hashes(DivideUp(size_, kPart));
  std::atomic<bool> is_whole = true;
  ParallelFor(hashes.size(), [&](size_t index) {
    thread_local std::string part;
    part.resize(std::min(kPart, size_ - index * kPart));
    if (!is_whole || Clock::now() > deadline ||
        ReadAt(*file_, index * kPart, std::as_writable_bytes(std::span(part)), path_) <
            part.size()) {
      is_whole = false;
      return;
    }
    hashes[index] = std::hash<std::string>()(part);
  });
  return is_whole ? std::optional(std::move(hashes)) : std::nullopt;
} catch (const std::exception&) {
  return {};
}

}  // namespace libpager
