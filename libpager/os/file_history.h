#pragma once

#include <vector>

#include "libpager/os/clock.h"
#include "libpager/os/file.h"
#include "libpager/os/file_watch.h"

namespace libpager {

// The evidence of whether a file's bytes are still what they were. Not thread-safe.
class FileHistory {
 public:
  // Of a file at one moment.
  struct Evidence {
    FileStamp stamp;
    std::optional<FileEvents> events;  // Nothing if it is not watched.

    bool operator==(const Evidence&) const = default;
  };

  // A hash of each part of it.
  using Fingerprint = std::vector<size_t>;

  FileHistory(std::shared_ptr<const Descriptor> file, std::string path);

  const Descriptor& file() const { return *file_; }
  const std::string& path() const { return path_; }

  Evidence Look() const;
  // The bytes are known to have been unchanged at that moment.
  void Accept(const Evidence& evidence) { accepted_ = evidence; }

  // These judge the time since the last one that was accepted.

  // Why the file has surely changed, or nothing.
  std::optional<std::string> ProofOfChange(const Evidence& now) const;
  // Whether what moved its dates, if anything did, is known not to be a write.
  bool AreDatesExplained(const Evidence& now) const;
  bool HasHadNoWriter(const Evidence& now) const;
  bool HasSameStamp(const FileStamp& now) const { return now == accepted_.stamp; }

  // Reads all of the file, on all cores. Nothing if that fails, or is not done by then.
  std::optional<Fingerprint> TakeFingerprint(
      Clock::time_point deadline = Clock::time_point::max()) const noexcept;

 private:
  std::optional<FileEvents> EventsSince(const Evidence& now) const;

  const std::shared_ptr<const Descriptor> file_;
  const std::string path_;
  const std::unique_ptr<FileWatch> watch_;
  Evidence accepted_;
  const Bytes size_;
};

}  // namespace libpager
