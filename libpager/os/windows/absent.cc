// The primitives that Windows lacks, or that serve only Linux's programs. Each header says what
// callers do without them.
#include "libpager/base/error.h"
#include "libpager/os/aliasable_memory.h"
#include "libpager/os/amd_gpu.h"
#include "libpager/os/file_watch.h"
#include "libpager/os/page_cache.h"
#include "libpager/os/preload_services.h"
#include "libpager/os/socket.h"

namespace libpager {
namespace {

[[noreturn]] void FailWithNoDaemon() {
  Fail(PAGER_ERROR_UNSUPPORTED, "the daemon, pagerd, runs on Linux only");
}

}  // namespace

std::unique_ptr<AliasableMemory> AliasableMemory::Create() { return nullptr; }

Bytes ReadAmdVram(const std::string&) { return 0; }

std::unique_ptr<FileWatch> FileWatch::Of(const Descriptor&) { return nullptr; }
uint64_t FileWatch::ReadAll() { return 0; }

std::optional<Bytes> CachedBytes(const File&, Bytes, Bytes) { return {}; }
std::optional<Bytes> CachedOrArriving(const File&, Bytes, Bytes) noexcept { return {}; }
void DropFromCache(const File&, Bytes, Bytes) noexcept {}
void DropBlocksFromCache(const File&, Bytes, Bytes) noexcept {}
void DropWithReadAhead(const File&, Bytes, Bytes) noexcept {}

const PreloadServices* FindPreloadServices() { return nullptr; }

std::optional<std::string> UsualSocketPath() { return {}; }
Bell::Bell() { FailWithNoDaemon(); }
void Bell::Ring() const { FailWithNoDaemon(); }
void Bell::Clear() const { FailWithNoDaemon(); }
void WaitForAny(std::span<Watch>, std::optional<Seconds>) { FailWithNoDaemon(); }
Descriptor CreateSealedMemory(const char*, Bytes) { FailWithNoDaemon(); }
bool IsSealedMemory(const Descriptor&, Bytes) { FailWithNoDaemon(); }
Descriptor WatchThisProcess() { FailWithNoDaemon(); }
Socket Socket::Connect(const std::string&) { FailWithNoDaemon(); }
Socket::State Socket::Send(std::string_view, std::span<const int>) const { FailWithNoDaemon(); }
Socket::State Socket::Flush(std::deque<Parcel>&) const { FailWithNoDaemon(); }
Socket::State Socket::Receive(size_t, Message&) const { FailWithNoDaemon(); }

}  // namespace libpager
