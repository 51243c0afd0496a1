#include "libpager/share/protocol.h"

#include "libpager/base/error.h"
#include "libpager/base/options.h"
#include "libpager/os/ipc.h"

namespace libpager::share {

bool HasMoved(Bytes free_before, Bytes free, Bytes total) {
  constexpr Bytes kSteps = 512;
  return std::max(free, free_before) - std::min(free, free_before) >=
         std::max<Bytes>(total / kSteps, 1);
}

std::optional<Header> ReadHeader(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) return {};
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof header);
  return header.magic == kMagic ? std::optional(header) : std::nullopt;
}

std::string WithText(Kind kind, std::string_view text) {
  return std::string(BytesOf(Header{.kind = kind}))
      .append(text.substr(0, kLongestMessage - sizeof(Header)));
}

void RequireNoRefusal(std::string_view bytes) {
  const std::optional<Header> header = ReadHeader(bytes);
  if (!header) Fail(PAGER_ERROR_UNSUPPORTED, "what answers is not pagerd");
  if (header->version != kVersion) {
    Fail(PAGER_ERROR_UNSUPPORTED,
         "pagerd speaks version {} of the protocol, and this program version {}", header->version,
         kVersion);
  }
  if (header->kind == Kind::kRefusal) {
    Fail(PAGER_ERROR_UNSUPPORTED, "pagerd refuses: {}", Printable(bytes.substr(sizeof(Header))));
  }
}

std::optional<std::string> SocketPath() {
  std::optional<std::string> path = UsualSocketPath();
  Override("PAGER_SOCKET", path, [](const std::string& named) {
    return named != "none" ? std::optional(named) : std::nullopt;
  });
  return path;
}

const char* WhyNoSocket() {
  return UsualSocketPath() ? "PAGER_SOCKET is none" : "the daemon, pagerd, runs on Linux only";
}

}  // namespace libpager::share
