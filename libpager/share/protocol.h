// What pagerd and its clients say to each other. Each message is one of these structures, whole.
// Any change to them, or to the ledger's slot, needs a new version.
#pragma once

#include <array>
#include <cstring>
#include <optional>
#include <string>

#include "libpager/base/units.h"

namespace libpager::share {

inline constexpr uint32_t kMagic = 0x72676170;  // "pagr"
inline constexpr uint32_t kVersion = 2;
inline constexpr size_t kLongestMessage = 4096;
// No size is more, so sums of them cannot wrap.
inline constexpr Bytes kUnlimited = Bytes{1} << 53;

enum class Kind : uint64_t { kRefusal, kHello, kNeed, kGrant, kCommand, kAnswer, kNote };

// These, and a refusal with its text, are the same in every version.
struct Header {
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  Kind kind;
};

// Cut to fit, and padded with zeros.
struct Name {
  Name() = default;
  explicit Name(std::string_view text) { text.copy(bytes.data(), bytes.size()); }
  std::string text() const { return {bytes.data(), strnlen(bytes.data(), bytes.size())}; }

  std::array<char, 64> bytes{};
};

// From a client, whenever any of it changes.
struct Need {
  Header header{.kind = Kind::kNeed};
  uint64_t number = 0;
  uint64_t obeyed = 0;    // The latest grant that it has seen.
  Bytes working_set = 0;  // It cannot work with less.
  Bytes wanted = 0;       // It has no use for more.
  Bytes bound = 0;        // The most that it holds, or may take until a grant allows more.
  uint64_t is_busy = 0;
  Bytes device_free = 0;
  Bytes device_total = 0;
};

// Whether a device's free memory has changed by enough to matter.
bool HasMoved(Bytes free_before, Bytes free, Bytes total);

// A client's first message. With it come its slot of the ledger and, if it has one, a descriptor of
// its process.
struct Hello {
  Header header{.kind = Kind::kHello};
  Name name;
  Name device;  // A UUID, or "host".
  uint64_t has_priority = 0;
  int64_t priority = 0;
  Need need;
};

struct Grant {
  Header header{.kind = Kind::kGrant};
  uint64_t number = 0;
  uint64_t answers = 0;  // The latest need that the daemon has seen.
  Bytes bytes = 0;       // For memory of its own. Shared frames come on top.
  Bytes given = 0;  // All the frames that the daemon has seen it give. Later ones come off `bytes`.
  Bytes target = 0;       // What that will be once others have given way.
  Bytes attainable = 0;   // The highest working set that it could be given.
  Bytes ceiling = 0;      // The pool, or its limit.
  uint64_t releases = 0;  // How often it has been told to give back all that it can.
  uint64_t idle_after_microseconds = 0;
};

// About the frames that programs with the same model share.
struct Note {
  enum class Verb : uint64_t {
    // From a client.
    kFile,     // With one of the next model's files, which shows that it may read that.
    kOpen,     // The model has `page` pages, each of `bytes`.
    kWish,     // It would take this page, whenever there is a frame with it.
    kGive,     // With a frame of `bytes`, which it maps and which is no longer its own.
    kDrop,     // It does not map this frame.
    kSettled,  // It has given and wished what it can for now.
    kClose,    // It maps no frame of the model.
    // From the daemon.
    kCompany,  // Others have the model open too.
    kAlone,    // They no longer do.
    kOffer,    // With a frame, which the client holds until it drops it.
    kRecall,   // It is to drop this frame.
    kReady,    // All that others had for it has been offered.
  };
  using Digest = std::array<uint8_t, 16>;

  static constexpr size_t kMostFiles = 4096;
  static constexpr uint64_t kMostPages = 1 << 20;

  Header header{.kind = Kind::kNote};
  Verb verb{};
  uint64_t model = 0;  // As the client numbers them.
  uint64_t page = 0;
  uint64_t frame = 0;  // Even if the client numbered it, and odd if the daemon did.
  Bytes bytes = 0;
  Digest layout{};  // Of which bytes of the files lie where in the pages.
};

// From pagerctl. The daemon answers with JSON, in parts, and closes.
struct Command {
  enum class Verb : uint64_t { kStatus, kSet, kRelease };

  Header header{.kind = Kind::kCommand};
  Verb verb = Verb::kStatus;
  Name client;  // A name or a pid.
  uint64_t has_priority = 0;
  int64_t priority = 0;
  Name limit;  // A size, "none", or empty for no change.
};

template <typename Message>
std::string_view BytesOf(const Message& message) {
  static_assert(std::has_unique_object_representations_v<Message>);
  return {reinterpret_cast<const char*>(&message), sizeof message};
}

// Nothing unless it begins with a header, of whatever version.
std::optional<Header> ReadHeader(std::string_view bytes);

// Nothing unless it is exactly such a message, of our version.
template <typename Message>
std::optional<Message> Read(std::string_view bytes) {
  Message message;
  if (bytes.size() != sizeof message || !bytes.starts_with(BytesOf(message.header))) return {};
  std::memcpy(static_cast<void*>(&message), bytes.data(), sizeof message);
  return message;
}

std::string WithText(Kind kind, std::string_view text);

// Throws PAGER_ERROR_UNSUPPORTED, with the reason, if the daemon has refused or is of another
// version.
void RequireNoRefusal(std::string_view bytes);

// PAGER_SOCKET, or a place in the user's runtime folder. Nothing if that variable is "none".
std::optional<std::string> SocketPath();
const char* WhyNoSocket();

}  // namespace libpager::share
