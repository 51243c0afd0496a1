#include "tools/pagerd/frame_registry.h"

#include <algorithm>

#include "libpager/os/linux/service.h"

namespace libpager {
namespace {

using share::Note;
using enum Note::Verb;

constexpr size_t kMostModels = 256;
constexpr size_t kMostAsked = 16;  // For their frames, when another opens the model.
constexpr Bytes kSmallestPage = 4 * kKiB;

// The golden ratio, so that what is left after any number of recalls is spread through the model.
uint64_t RankOf(uint64_t page) { return page * 0x9e3779b97f4a7c15; }

}  // namespace

void FrameRegistry::Reader::Tell(Note::Verb verb, uint64_t page, uint64_t frame,
                                 std::shared_ptr<const Descriptor> descriptor) const {
  if (!connection.socket) return;
  const Note note{.verb = verb, .model = model, .page = page, .frame = frame};
  const int number = descriptor != nullptr ? descriptor->get() : -1;
  connection.Send({std::string(BytesOf(note)), number, std::move(descriptor)});
}

bool FrameRegistry::Hear(Connection& connection, const Note& note,
                         std::vector<Descriptor> descriptors) {
  if (descriptors.size() != (note.verb == kFile || note.verb == kGive ? 1 : 0)) return false;
  Guest& guest = guests_[&connection];
  if (note.verb == kFile) {
    // It is closed at once, since it would keep the client's lease on the file alive.
    const std::optional<FileStamp> stamp = StampOfReadable(descriptors[0]);
    if (stamp) guest.files.push_back({stamp->volume, stamp->inode, stamp->size});
    return stamp && guest.files.size() <= Note::kMostFiles;
  }
  if (note.verb == kOpen) return Open(connection, guest, note);
  const auto found = guest.readers.find(note.model);
  if (found == guest.readers.end()) return note.verb == kClose;
  Reader& reader = found->second;
  if (note.page >= reader.wishes.size()) return false;
  switch (note.verb) {
    case kGive:
      return Give(reader, note, std::move(descriptors[0]));
    case kWish:
      reader.wishes[note.page] = true;
      Serve(reader, note.page);
      return true;
    case kDrop:
      Drop(reader, note.frame);
      return true;
    case kSettled:
      reader.image->second.unsettled.erase(&reader);
      ReleaseWaiting(reader.image->second);
      return true;
    case kClose:
      Close(reader);
      guest.readers.erase(found);
      return true;
    default:
      return false;
  }
}

bool FrameRegistry::Open(Connection& connection, Guest& guest, const Note& note) {
  Key key{connection.peer.user,
          connection.client->device,
          std::exchange(guest.files, {}),
          note.layout,
          note.page,
          note.bytes};
  if (key.files.empty() || guest.readers.contains(note.model) || note.page == 0 ||
      note.page > Note::kMostPages || note.bytes < kSmallestPage || note.bytes > kGiB) {
    return false;
  }
  Reader opening{connection, note.model};
  if (!connection.client->terms.may_share || guest.readers.size() >= kMostModels) {
    opening.Tell(kReady);
    return true;
  }
  opening.image = images_.try_emplace(std::move(key)).first;
  opening.wishes.resize(note.page);
  Image& image = opening.image->second;
  Reader& reader = guest.readers.emplace(note.model, std::move(opening)).first->second;
  // Later readers know that they have company, and give their frames unasked.
  const auto ask = [&](Reader& one) {
    image.unsettled.insert(&one);
    one.Tell(kCompany);
  };
  for (size_t next = 0; next < std::min(image.readers.size(), kMostAsked); ++next)
    ask(*image.readers[next]);
  if (!image.readers.empty()) ask(reader);
  image.readers.push_back(&reader);
  image.waiting.insert(&reader);
  ReleaseWaiting(image);
  return true;
}

void FrameRegistry::ReleaseWaiting(Image& image) {
  if (!image.unsettled.empty()) return;
  for (const Reader* reader : std::exchange(image.waiting, {})) reader->Tell(kReady);
}

// Its charge moves from the client to the group.
bool FrameRegistry::Give(Reader& reader, const Note& note, Descriptor descriptor) {
  auto& [key, image] = *reader.image;
  Enrolment& client = *reader.connection.client;
  if (note.bytes != key.page_bytes || note.bytes > client.account.charged || note.frame % 2 != 0 ||
      reader.frames.contains(note.frame)) {
    return false;
  }
  for (Bytes* own : {&client.account.charged, &client.account.granted, &client.sent.bytes})
    *own = Less(*own, note.bytes);
  client.sent.given += note.bytes;
  image.group.bytes += note.bytes;

  const auto frame = std::make_shared<Frame>(Frame{note.page});
  Hold(reader, note.frame, frame);
  // Where two have uploaded the same page, the first one's frame replaces the other's.
  const bool is_first = image.frames.emplace(RankOf(note.page), frame).second;
  reader.wishes[note.page] = !is_first;
  if (is_first && spare_descriptors_ > 0) {
    --spare_descriptors_;
    frame->descriptor = std::make_shared<Descriptor>(std::move(descriptor));
  }
  for (Reader* other : image.readers) Serve(*other, note.page);
  if (!is_first) Recall(*reader.image, frame);
  return true;
}

void FrameRegistry::Serve(Reader& reader, uint64_t page) {
  const std::map<uint64_t, FramePtr>& frames = reader.image->second.frames;
  const auto found = frames.find(RankOf(page));
  if (!reader.wishes[page] || found == frames.end() || !reader.connection.socket) return;
  const FramePtr& frame = found->second;
  if (frame->descriptor == nullptr || frame->holders.contains(&reader)) return;
  reader.wishes[page] = false;
  const uint64_t number = 2 * offers_++ + 1;
  Hold(reader, number, frame);
  reader.Tell(kOffer, page, number, frame->descriptor);
}

void FrameRegistry::Hold(Reader& reader, uint64_t number, const FramePtr& frame) {
  reader.frames[number] = frame;
  frame->holders[&reader] = number;
  reader.connection.client->shared_bytes += reader.image->first.page_bytes;
}

void FrameRegistry::Drop(Reader& reader, uint64_t number) {
  const auto dropped = reader.frames.extract(number);
  if (dropped.empty()) return;
  auto& [key, image] = *reader.image;
  Frame& frame = *dropped.mapped();
  Enrolment& client = *reader.connection.client;
  client.shared_bytes -= key.page_bytes;
  if (frame.is_recalled) client.account.withheld -= key.page_bytes;
  frame.holders.erase(&reader);
  if (!frame.holders.empty()) return;
  CloseDescriptor(frame);
  (frame.is_recalled ? image.group.recalled : image.group.bytes) -= key.page_bytes;
  if (frame.is_recalled) image.last_progress = Clock::now();
  if (!frame.is_recalled) image.frames.erase(RankOf(frame.page));
}

void FrameRegistry::Recall(Images::value_type& entry, const FramePtr& frame) {
  auto& [key, image] = entry;
  if (image.group.recalled == 0) image.last_progress = Clock::now();
  image.group.bytes -= key.page_bytes;
  image.group.recalled += key.page_bytes;
  frame->is_recalled = true;
  CloseDescriptor(*frame);
  for (const auto& [holder, number] : frame->holders) {
    holder->connection.client->account.withheld += key.page_bytes;
    holder->Tell(kRecall, frame->page, number);
  }
}

void FrameRegistry::CloseDescriptor(Frame& frame) {
  if (std::exchange(frame.descriptor, nullptr) != nullptr) ++spare_descriptors_;
}

void FrameRegistry::Close(Reader& reader) {
  while (!reader.frames.empty()) Drop(reader, reader.frames.begin()->first);
  Image& image = reader.image->second;
  std::erase(image.readers, &reader);
  image.unsettled.erase(&reader);
  image.waiting.erase(&reader);
  if (image.readers.empty()) return void(images_.erase(reader.image));
  if (image.readers.size() == 1) {
    image.unsettled.clear();
    image.readers[0]->Tell(kAlone);
  }
  ReleaseWaiting(image);
}

void FrameRegistry::Forget(const Connection& connection) {
  const auto guest = guests_.extract(&connection);
  if (guest.empty()) return;
  for (auto& [model, reader] : guest.mapped().readers) Close(reader);
}

std::vector<share::Group*> FrameRegistry::GroupsOn(const std::string& device,
                                                   Clock::time_point now) {
  std::vector<share::Group*> groups;
  for (auto& [key, image] : images_) {
    share::Group& group = image.group;
    const bool is_in_use = image.readers.size() > 1 || group.bytes + group.recalled > 0;
    if (key.device != device || !is_in_use) continue;
    group.members.clear();
    std::set<const Enrolment*> counted;
    for (const Reader* reader : image.readers) {
      Enrolment& client = *reader->connection.client;
      client.account.used = client.own_bytes();
      if (counted.insert(&client).second) group.members.push_back(&client.account);
    }
    group.is_stuck = now >= image.last_progress + kTimeToGiveWay;
    groups.push_back(&group);
  }
  return groups;
}

std::optional<Clock::time_point> FrameRegistry::RecallUnpaid(Clock::time_point now) {
  std::optional<Clock::time_point> next;
  for (auto& entry : images_) {
    auto& [key, image] = entry;
    for (Bytes& unpaid = image.group.unpaid; unpaid > 0; unpaid = Less(unpaid, key.page_bytes)) {
      Recall(entry, image.frames.extract(image.frames.begin()).mapped());
    }
    const Clock::time_point overdue = image.last_progress + kTimeToGiveWay;
    if (image.group.recalled > 0 && overdue > now) next = std::min(next.value_or(overdue), overdue);
  }
  return next;
}

Bytes FrameRegistry::BytesOn(const std::string& device) const {
  Bytes bytes = 0;
  for (const auto& [key, image] : images_) {
    if (key.device == device) bytes += image.group.bytes + image.group.recalled;
  }
  return bytes;
}

}  // namespace libpager
