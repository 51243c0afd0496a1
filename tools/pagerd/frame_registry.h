#pragma once

#include <map>

#include "libpager/os/clock.h"
#include "libpager/os/file.h"
#include "tools/pagerd/connection.h"

namespace libpager {

// The frames that clients have given for others to map. It holds their descriptors, and so needs no
// driver. A frame stays counted until the last client that it was offered to has dropped it.
class FrameRegistry {
 public:
  explicit FrameRegistry(size_t most_descriptors) : spare_descriptors_(most_descriptors) {}

  // False if the note has no place here.
  bool Hear(Connection& connection, const share::Note& note, std::vector<Descriptor> descriptors);
  // Its process has ended, or has closed its pager.
  void Forget(const Connection& connection);

  // For Arbitrate. Afterwards, RecallUnpaid returns when to divide again if nothing happens.
  std::vector<share::Group*> GroupsOn(const std::string& device, Clock::time_point now);
  std::optional<Clock::time_point> RecallUnpaid(Clock::time_point now);

  Bytes BytesOn(const std::string& device) const;

 private:
  struct Reader;

  // A file's volume, inode and size. Its times prove nothing: clients compare the bytes.
  using FileId = std::array<uint64_t, 3>;

  // Only clients that agree in all of this see each other's frames.
  struct Key {
    uint32_t user;
    std::string device;
    std::vector<FileId> files;  // As we found them, not as the client says.
    share::Note::Digest layout;
    uint64_t page_count;
    Bytes page_bytes;

    auto operator<=>(const Key&) const = default;
  };

  struct Frame {
    uint64_t page;
    std::shared_ptr<const Descriptor> descriptor;  // Null if it cannot be offered.
    std::map<Reader*, uint64_t> holders;           // With the number that each knows it by.
    bool is_recalled = false;
  };
  using FramePtr = std::shared_ptr<Frame>;

  struct Image {
    std::vector<Reader*> readers;  // The oldest first.
    std::set<Reader*> unsettled;
    std::set<Reader*> waiting;            // For kReady.
    std::map<uint64_t, FramePtr> frames;  // Those that are not recalled, by RankOf their page.
    share::Group group;
    Clock::time_point last_progress;  // In recalling.
  };
  using Images = std::map<Key, Image>;

  // One client's opening of a model.
  struct Reader {
    void Tell(share::Note::Verb verb, uint64_t page = 0, uint64_t frame = 0,
              std::shared_ptr<const Descriptor> descriptor = nullptr) const;

    Connection& connection;
    uint64_t model;
    Images::iterator image;
    std::map<uint64_t, FramePtr> frames;
    std::vector<bool> wishes;
  };

  struct Guest {
    std::vector<FileId> files;  // Of the model that it is about to open.
    std::map<uint64_t, Reader> readers;
  };

  bool Open(Connection& connection, Guest& guest, const share::Note& note);
  bool Give(Reader& reader, const share::Note& note, Descriptor descriptor);
  void Serve(Reader& reader, uint64_t page);
  void Hold(Reader& reader, uint64_t number, const FramePtr& frame);
  void Drop(Reader& reader, uint64_t number);
  void Recall(Images::value_type& entry, const FramePtr& frame);
  void CloseDescriptor(Frame& frame);
  void Close(Reader& reader);
  static void ReleaseWaiting(Image& image);

  std::map<const Connection*, Guest> guests_;
  Images images_;
  size_t spare_descriptors_;
  uint64_t offers_ = 0;
};

}  // namespace libpager
