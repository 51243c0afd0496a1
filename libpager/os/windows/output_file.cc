#include "libpager/os/output_file.h"

#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

// A lock bars reads and writes, so these lie far beyond the end. The first byte is the turn to
// write, and a writer holds that of its process's number. A pipe takes no locks.
OVERLAPPED LockAt(DWORD byte) {
  OVERLAPPED place{};
  place.Offset = byte;
  place.OffsetHigh = 1U << 30;
  return place;
}

bool TakeLock(const Descriptor& file, DWORD first, DWORD count, DWORD flags) {
  OVERLAPPED place = LockAt(first);
  return LockFileEx(win32::HandleOf(file), LOCKFILE_EXCLUSIVE_LOCK | flags, 0, count, 0, &place);
}

void DropLock(const Descriptor& file, DWORD first, DWORD count) {
  OVERLAPPED place = LockAt(first);
  UnlockFileEx(win32::HandleOf(file), 0, count, 0, &place);
}

std::optional<Bytes> Seek(const Descriptor& file, LONGLONG distance, DWORD from) {
  LARGE_INTEGER offset{};
  offset.QuadPart = distance;
  if (!SetFilePointerEx(win32::HandleOf(file), offset, &offset, from)) return {};
  return static_cast<Bytes>(offset.QuadPart);
}

}  // namespace

OutputFile::OutputFile(const std::string& path, bool is_stream)
    : file_(is_stream ? win32::Open(path, GENERIC_WRITE, OPEN_EXISTING, 0)
                      : win32::Open(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, 0)) {
  if (!file_) FailTo("write", path);
}

void OutputFile::TakeTurn() const { TakeLock(file_, 0, 1, 0); }
void OutputFile::EndTurn() const { DropLock(file_, 0, 1); }
void OutputFile::Join() const {
  TakeLock(file_, GetCurrentProcessId(), 1, LOCKFILE_FAIL_IMMEDIATELY);
}

bool OutputFile::HasOtherWriters() const {
  const auto is_locked = [this](DWORD first, DWORD count) {
    if (!TakeLock(file_, first, count, LOCKFILE_FAIL_IMMEDIATELY))
      return GetLastError() == ERROR_LOCK_VIOLATION;
    DropLock(file_, first, count);
    return false;
  };
  const DWORD ours = GetCurrentProcessId();
  return is_locked(1, ours - 1) || is_locked(ours + 1, MAXDWORD - ours);
}

bool OutputFile::Write(std::string_view text) const {
  DWORD count = 0;
  return WriteFile(win32::HandleOf(file_), text.data(), static_cast<DWORD>(text.size()), &count,
                   nullptr) &&
         count == text.size();
}

bool OutputFile::CutAt(Bytes offset) const {
  return Seek(file_, static_cast<LONGLONG>(offset), FILE_BEGIN) &&
         SetEndOfFile(win32::HandleOf(file_));
}

std::optional<Bytes> OutputFile::SeekBack(Bytes bytes) const {
  return Seek(file_, -static_cast<LONGLONG>(bytes), FILE_END);
}

}  // namespace libpager
