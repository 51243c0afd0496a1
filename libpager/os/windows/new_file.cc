#include "libpager/os/new_file.h"

#include <cstring>
#include <random>
#include <vector>

#include "libpager/base/format.h"
#include "libpager/os/file_io.h"
#include "libpager/os/path.h"
#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

// Unlike FILE_FLAG_DELETE_ON_CLOSE, this can be taken back.
bool DeleteOnClose(const Descriptor& file, bool deletes) {
  FILE_DISPOSITION_INFO disposition{deletes};
  return SetFileInformationByHandle(win32::HandleOf(file), FileDispositionInfo, &disposition,
                                    sizeof disposition);
}

// Only this way replaces a file that others have open, and only NTFS has it.
bool RenameAsOnPosix(const std::string& from, const std::wstring& to) {
  constexpr auto kRenameWithFlags = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaceEvenIfOpen = 3;
  const Descriptor file = win32::Open(from, DELETE, OPEN_EXISTING, 0);
  const size_t name_bytes = to.size() * sizeof(wchar_t);
  std::vector<std::byte> bytes(sizeof(FILE_RENAME_INFO) + name_bytes);
  const auto length = static_cast<DWORD>(name_bytes);
  std::memcpy(bytes.data(), &kReplaceEvenIfOpen, sizeof kReplaceEvenIfOpen);
  std::memcpy(&bytes[offsetof(FILE_RENAME_INFO, FileNameLength)], &length, sizeof length);
  std::memcpy(&bytes[offsetof(FILE_RENAME_INFO, FileName)], to.data(), name_bytes);
  return file && SetFileInformationByHandle(win32::HandleOf(file), kRenameWithFlags, bytes.data(),
                                            static_cast<DWORD>(bytes.size()));
}

}  // namespace

// Windows removes the draft however the process ends.
NewFile::NewFile(std::string path, Readers readers)
    : path_(std::move(path)),
      draft_(JoinPath(FolderOf(path_), Format("libpager-{:08x}.part", std::random_device()()))),
      readers_(readers),
      file_(win32::Open(draft_, GENERIC_WRITE | DELETE, CREATE_NEW, FILE_FLAG_OVERLAPPED)) {
  if (!file_) FailTo("write", path_);
  has_name_ = !DeleteOnClose(file_, true);
}

NewFile::~NewFile() {
  file_ = Descriptor();
  if (has_name_) DeleteFileW(win32::LongPath(draft_).c_str());
}

void NewFile::Write(Bytes offset, std::span<const std::byte> bytes) const {
  WriteAt(file_, offset, bytes, path_);
}

// It is closed before it gets its name, or a reader would find it open for writing.
void NewFile::Publish() {
  FlushToDisk(file_, path_);
  if (!has_name_ && !DeleteOnClose(file_, false)) FailTo("create", path_);
  has_name_ = true;
  file_ = Descriptor();
  const std::wstring to = win32::LongPath(path_);
  if (!RenameAsOnPosix(draft_, to) &&
      !MoveFileExW(win32::LongPath(draft_).c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING)) {
    FailTo("replace", path_);
  }
  has_name_ = false;
}

}  // namespace libpager
