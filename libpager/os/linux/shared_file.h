#pragma once

#include <string>
#include <string_view>

#include "libpager/os/mapping.h"

namespace libpager {

// One opening of a small file that only this user's processes share. A byte that it claims stays
// claimed until it is closed and no longer mapped, which the end of the process or an exec does.
// What throws here throws PAGER_ERROR_IO.
class SharedFile {
 public:
  // Creates the file, filled with zeros, if it is missing. Waits until no other opening of it is in
  // its turn, which lasts until destruction.
  SharedFile(std::string path, Bytes bytes);
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  // Where such files go.
  static std::string Folder();

  // Removes this user's files in that folder whose names start so, and in which nobody has a turn
  // or a claim. It waits for nobody, and passes over what it cannot remove.
  static void RemoveUnclaimed(std::string_view prefix);

  // A forked child does not get the mapping, and must not destroy it.
  MappedRegion Map() const;

  bool Claim(Bytes byte) const;
  bool IsClaimedElsewhere(Bytes byte) const;

  // It tells whether another file has taken this path since an earlier opening.
  uint64_t inode() const { return inode_; }
  void Remove() const;

 private:
  // False if the file was removed before our turn came.
  bool Open();
  bool SetLock(int command, short type, Bytes byte) const;

  const std::string path_;
  const Bytes bytes_;
  Descriptor descriptor_;
  uint64_t inode_ = 0;
};

}  // namespace libpager
