#pragma once

#include <vector>

#include "libpager/os/file.h"

namespace libpager {

// Running counts of what programs on this machine have done to one file.
struct FileEvents {
  uint64_t writes = 0;         // Not those through a mapping.
  uint64_t writers_gone = 0;   // Closes of a file that was open for writing.
  uint64_t other_changes = 0;  // Of its names, mode, owner or dates.
  uint64_t overflows = 0;      // Times that events were lost.

  bool operator==(const FileEvents&) const = default;
};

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

  // Takes in this process's inotify events, and returns a count that moves whenever one came.
  static uint64_t ReadEvents();

  FileHistory(std::shared_ptr<const Descriptor> file, std::string path);
  ~FileHistory();
  FileHistory(const FileHistory&) = delete;
  FileHistory& operator=(const FileHistory&) = delete;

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
  class Inotify;

  std::optional<FileEvents> EventsSince(const Evidence& now) const;

  const std::shared_ptr<const Descriptor> file_;
  const std::string path_;
  const bool is_local_;
  Inotify& inotify_;
  const std::optional<int> watch_;
  Evidence accepted_;
  const Bytes size_;
};

}  // namespace libpager
