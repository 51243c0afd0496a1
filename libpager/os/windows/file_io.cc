#include "libpager/os/file_io.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "libpager/base/error.h"
#include "libpager/os/path.h"
#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

using win32::HandleOf;

// Files are opened for overlapped I/O, or threads would take turns to read one. Nothing on failure.
template <typename Call, typename Byte>
std::optional<Bytes> Transfer(Call call, const Descriptor& file, Bytes offset,
                              std::span<Byte> bytes) {
  const Descriptor done = win32::Own(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (!done) return {};
  OVERLAPPED request{};
  request.Offset = static_cast<DWORD>(offset);
  request.OffsetHigh = static_cast<DWORD>(offset >> 32);
  request.hEvent = HandleOf(done);
  // Windows locks the whole buffer, and refuses a large one to a network share.
  const auto size = static_cast<DWORD>(std::min<Bytes>(bytes.size(), 16 * kMiB));
  DWORD count = 0;
  if ((call(HandleOf(file), bytes.data(), size, nullptr, &request) ||
       GetLastError() == ERROR_IO_PENDING) &&
      GetOverlappedResult(HandleOf(file), &request, &count, TRUE)) {
    return count;
  }
  return GetLastError() == ERROR_HANDLE_EOF ? std::optional<Bytes>(0) : std::nullopt;
}

template <typename Call, typename Byte>
std::optional<Bytes> TransferDirect(Call call, const Descriptor& file, Bytes offset,
                                    std::span<Byte> bytes, const char* action,
                                    const std::string& path) {
  // Wine would let this pass, and Windows only on some disks.
  if ((offset | bytes.size() | reinterpret_cast<uintptr_t>(bytes.data())) % kDirectBlock != 0)
    Fail(PAGER_ERROR_INTERNAL, "direct I/O on {} is not aligned", Printable(path));
  const std::optional<Bytes> count = Transfer(call, file, offset, bytes);
  if (count) return count;
  switch (GetLastError()) {
    case ERROR_INVALID_PARAMETER:  // The disk's sectors are larger.
    case ERROR_NOT_SUPPORTED:
    case ERROR_NOACCESS:  // The rest say that the memory cannot be locked.
    case ERROR_INVALID_USER_BUFFER:
    case ERROR_NO_SYSTEM_RESOURCES:
    case ERROR_WORKING_SET_QUOTA:
      return {};
    default:
      FailTo(action, path);
  }
}

template <typename Information>
bool Ask(const Descriptor& file, FILE_INFO_BY_HANDLE_CLASS kind, Information& information) {
  return GetFileInformationByHandleEx(HandleOf(file), kind, &information, sizeof information);
}

}  // namespace

// A folder opens too, so that StampOf can say what is wrong with it.
Descriptor OpenToRead(const std::string& path) {
  Descriptor file = win32::Open(path, GENERIC_READ, OPEN_EXISTING,
                                FILE_FLAG_OVERLAPPED | FILE_FLAG_BACKUP_SEMANTICS);
  if (!file) FailTo("open", path, win32::WasMissing() ? PAGER_ERROR_NOT_FOUND : PAGER_ERROR_IO);
  return file;
}

Descriptor Reopen(const Descriptor& file, FileAccess access, Caching caching) {
  const DWORD rights = access == FileAccess::kRead ? GENERIC_READ : GENERIC_READ | GENERIC_WRITE;
  DWORD flags = FILE_FLAG_OVERLAPPED;
  if (caching == Caching::kNone) flags |= FILE_FLAG_NO_BUFFERING;
  if (caching == Caching::kNoReadAhead) flags |= FILE_FLAG_RANDOM_ACCESS;
  return win32::Own(ReOpenFile(HandleOf(file), rights, win32::kShareAll, flags));
}

Descriptor CreateUnnamed(const std::string& folder) {
  std::random_device random;
  const std::string name = Format("libpager-{:08x}{:08x}", random(), random());
  return win32::Open(JoinPath(folder, name), GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                     FILE_FLAG_OVERLAPPED | FILE_FLAG_DELETE_ON_CLOSE);
}

// Once its first opening has ended, such a file cannot be opened again. So this prolongs that one.
Descriptor KeepToRead(const Descriptor& unnamed) {
  HANDLE kept = nullptr;
  DuplicateHandle(GetCurrentProcess(), HandleOf(unnamed), GetCurrentProcess(), &kept, 0, FALSE,
                  DUPLICATE_SAME_ACCESS);
  return win32::Own(kept);
}

FileStamp StampOf(const Descriptor& file, const std::string& path) {
  const bool is_on_disk = GetFileType(HandleOf(file)) == FILE_TYPE_DISK;
  BY_HANDLE_FILE_INFORMATION facts{};
  FILE_BASIC_INFO dates{};
  if (is_on_disk &&
      !(GetFileInformationByHandle(HandleOf(file), &facts) && Ask(file, FileBasicInfo, dates))) {
    FailTo("examine", path);
  }
  if (!is_on_disk || (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0)
    Fail(PAGER_ERROR_BAD_FILE, "{} is not a regular file", Printable(path));

  const auto whole = [](DWORD high, DWORD low) { return uint64_t{high} << 32 | low; };
  const auto nanoseconds = [](LARGE_INTEGER time) {
    constexpr uint64_t k1970 = 116'444'736'000'000'000;
    return static_cast<int64_t>((static_cast<uint64_t>(time.QuadPart) - k1970) * 100);
  };
  FileStamp stamp{whole(facts.nFileSizeHigh, facts.nFileSizeLow), nanoseconds(dates.LastWriteTime),
                  nanoseconds(dates.ChangeTime), facts.dwVolumeSerialNumber,
                  whole(facts.nFileIndexHigh, facts.nFileIndexLow)};
  // On ReFS, as of a Dev Drive, it takes 128 bits to tell files apart.
  if (FILE_ID_INFO identity{}; Ask(file, FileIdInfo, identity)) {
    uint64_t halves[2];
    std::memcpy(halves, &identity.FileId, sizeof halves);
    stamp.volume = identity.VolumeSerialNumber ^ halves[1];
    stamp.inode = halves[0];
  }
  return stamp;
}

Bytes ReadAt(const Descriptor& file, Bytes offset, std::span<std::byte> out,
             const std::string& path) {
  Bytes done = 0;
  while (done < out.size()) {
    const std::optional<Bytes> count = Transfer(ReadFile, file, offset + done, out.subspan(done));
    if (!count) FailTo("read", path);
    if (*count == 0) break;
    done += *count;
  }
  return done;
}

void WriteAt(const Descriptor& file, Bytes offset, std::span<const std::byte> bytes,
             const std::string& path) {
  for (Bytes done = 0; done < bytes.size();) {
    const Bytes count = Transfer(WriteFile, file, offset + done, bytes.subspan(done)).value_or(0);
    if (count == 0) FailTo("write", path);
    done += count;
  }
}

std::optional<Bytes> ReadDirect(const Descriptor& file, Bytes offset, std::span<std::byte> out,
                                const std::string& path) {
  return TransferDirect(ReadFile, file, offset, out, "read", path);
}

std::optional<Bytes> WriteDirect(const Descriptor& file, Bytes offset,
                                 std::span<const std::byte> bytes, const std::string& path) {
  return TransferDirect(WriteFile, file, offset, bytes, "write", path);
}

// Only a writer may ask. What others wrote is left to them.
void FlushToDisk(const Descriptor& file, const std::string& path) {
  if (!FlushFileBuffers(HandleOf(file)) && GetLastError() != ERROR_ACCESS_DENIED)
    FailTo("flush", path);
}

}  // namespace libpager
