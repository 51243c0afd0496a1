#include "libpager/os/read_lease.h"

#include "libpager/os/windows/win32.h"

namespace libpager {
namespace {

// An opening that shares the file with no writer. File servers enforce that too.
class WriteDenial final : public ReadLease {
 public:
  explicit WriteDenial(const Descriptor& file) : file_(file) {}

  Outcome Take() override {
    denial_ = win32::Own(
        ReOpenFile(win32::HandleOf(file_), GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, 0));
    if (denial_) return Outcome::kGranted;
    return GetLastError() == ERROR_SHARING_VIOLATION ? Outcome::kHasWriter : Outcome::kUnavailable;
  }

  bool IsBreaking() const override { return false; }
  bool Release() override { return static_cast<bool>(std::exchange(denial_, {})); }

 private:
  const Descriptor& file_;
  Descriptor denial_;
};

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): on Linux it is kept.
std::unique_ptr<ReadLease> ReadLease::For(const Descriptor& file, std::function<void()>) {
  return std::make_unique<WriteDenial>(file);
}

Seconds ReadLease::BreakTime() { return Seconds::max(); }

}  // namespace libpager
