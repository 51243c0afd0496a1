#include "libpager/source/source.h"

#include <algorithm>
#include <cstring>

#include "libpager/plan/sources.h"

namespace libpager {
namespace {

constexpr Bytes kConstantBytes = kMiB;
constexpr int kPoison = 0xff;  // A NaN in every floating-point format.

void MakeConstant(std::optional<PinnedBuffer>& constant, Link& link, int value) {
  std::memset(constant.emplace(link, kConstantBytes).data(), value, kConstantBytes);
}

Bytes FileOffset(const Piece& piece) {
  return std::get<FileExtent>(*piece.origin).offset + piece.offset;
}

bool Continues(const Piece& piece, const Piece& next) {
  const auto* extent = std::get_if<FileExtent>(piece.origin);
  const auto* next_extent = std::get_if<FileExtent>(next.origin);
  return extent != nullptr && next_extent != nullptr && extent->file == next_extent->file &&
         piece.window == next.window && piece.to + piece.bytes == next.to &&
         FileOffset(piece) + piece.bytes == FileOffset(next);
}

}  // namespace

Source::Source(const Manifest& manifest, const Layout& layout, Link& link, Readers& readers,
               Registrar& registrar, bool can_poison, bool can_scrub)
    : manifest_(manifest),
      layout_(layout),
      link_(link),
      readers_(readers),
      registrar_(registrar),
      overlays_(layout.segments().size()),
      written_(manifest.tensors().size()),
      windows_(manifest, link, registrar) {
  for (const Tensor& tensor : manifest.tensors()) {
    // Memory that is not pinned already is staged. It could be a private file mapping, and the
    // driver can hang when it registers one.
    const auto* memory = std::get_if<CallerMemory>(&tensor.origin);
    in_pinned_memory_.push_back(memory != nullptr && tensor.bytes > 0 &&
                                link.device().IsPinned(memory->data, tensor.bytes));
    if (tensor.tail_padding > 0 && !zeros_) MakeConstant(zeros_, link, 0);
  }
  if (can_scrub && !zeros_) MakeConstant(zeros_, link, 0);
  if (can_poison) MakeConstant(poison_, link, kPoison);
}

bool Source::MostlyStaged() const {
  if (link_.device().info().is_host) return false;  // It reads straight into its frames.
  Bytes direct = 0;
  for (TensorId id = 0; id < in_pinned_memory_.size(); ++id) {
    const Window* window = windows_.Of(id).get();
    if (in_pinned_memory_[id] || (window != nullptr && window->state != Window::State::kRefused)) {
      direct += manifest_.tensors()[id].bytes;
    }
  }
  return direct < manifest_.bytes() / 2;
}

const std::string& Source::Label(PageId page) const {
  return manifest_.weights()[manifest_.tensors()[layout_.MainTensor(page)].weight].name;
}

std::vector<Piece> Source::Divide(PageId page, Address base, std::vector<Copy>& copies) const {
  std::vector<Piece> pieces;
  for (const Segment& segment : layout_.Segments(page)) {
    const Address to = base + segment.vbar_offset;
    if (segment.is_padding) {
      AddConstant(copies, *zeros_, to, segment.bytes);
    } else if (const auto& overlay = overlays_[layout_.Index(segment)]) {
      copies.push_back({to, overlay->data(), segment.bytes});
    } else if (in_pinned_memory_[segment.tensor]) {
      const auto& memory = std::get<CallerMemory>(manifest_.tensors()[segment.tensor].origin);
      copies.push_back(
          {to, const_cast<std::byte*>(memory.data) + segment.tensor_offset, segment.bytes});
    } else {
      AddPiece(pieces, segment, to);
    }
  }
  std::erase_if(pieces, [&](const Piece& piece) {
    if (piece.window == nullptr || piece.window->state != Window::State::kRegistered) return false;
    copies.push_back({piece.to, piece.window->At(FileOffset(piece)), piece.bytes});
    return true;
  });
  return pieces;
}

bool Source::AddDirectCopies(PageId page, Address base, std::vector<Copy>& copies) const {
  const size_t earlier = copies.size();
  if (!Divide(page, base, copies).empty()) return false;
  // A tensor lies in one registration, which no copy may leave. Each overlay has its own.
  const Segment& first = layout_.Segments(page).front();
  if (earlier == 0 || first.is_padding || first.tensor_offset == 0 || written_[first.tensor])
    return true;
  const Address start = base + first.vbar_offset;
  const auto added = copies.begin() + static_cast<ptrdiff_t>(earlier);
  const auto before = std::find_if(
      copies.begin(), added, [&](const Copy& copy) { return copy.device + copy.bytes == start; });
  const auto after =
      std::find_if(added, copies.end(), [&](const Copy& copy) { return copy.device == start; });
  if (before == added) return true;
  before->bytes += after->bytes;
  copies.erase(after);
  return true;
}

TransferPtr Source::Upload(PageId page, Address base, FenceSet after, Urgency urgency, bool stays) {
  std::vector<Copy> copies;
  const std::vector<Piece> pieces = Divide(page, base, copies);
  std::vector<ReadJob> jobs = SplitAmongReaders(pieces);
  const bool second_copy = stays && link_.device().info().is_unified;
  auto cached = second_copy ? std::make_shared<CachedPieces>(pieces) : nullptr;
  auto transfer =
      std::make_shared<Transfer>(link_, urgency, std::move(after), Label(page), jobs.size() + 1);
  for (ReadJob& job : jobs) {
    job.transfer = transfer;
    job.cached = cached;
  }
  cached.reset();  // So that a reader does it, and not this thread under its lock.
  readers_.Post(jobs);
  if (!copies.empty()) transfer->Submit(copies);
  transfer->FinishPart();
  return transfer;
}

void Source::AddConstant(std::vector<Copy>& copies, const PinnedBuffer& constant, Address to,
                         Bytes bytes) const {
  for (Bytes done = 0; done < bytes; done += kConstantBytes) {
    copies.push_back({to + done, constant.data(), std::min(kConstantBytes, bytes - done)});
  }
}

void Source::AddPiece(std::vector<Piece>& pieces, const Segment& segment, Address to) const {
  const Piece piece{to, segment.bytes, &manifest_.tensors()[segment.tensor].origin,
                    segment.tensor_offset, windows_.Of(segment.tensor)};
  if (!pieces.empty() && Continues(pieces.back(), piece)) {
    pieces.back().bytes += piece.bytes;
  } else {
    pieces.push_back(piece);
  }
}

std::vector<ReadJob> Source::SplitAmongReaders(std::span<const Piece> pieces) {
  std::vector<ReadJob> jobs;
  Bytes room = 0;
  for (Piece rest : pieces) {
    // A window that is on its way will most likely take the piece in one copy.
    const bool whole = rest.window != nullptr && rest.window->state != Window::State::kRefused;
    while (rest.bytes > 0) {
      if (room == 0) {
        jobs.push_back({.bytes_read = &staged_bytes_});
        room = Readers::kChunk;
      }
      Piece& part = jobs.back().pieces.emplace_back(rest);
      if (!whole) room -= part.bytes = std::min(part.bytes, room);
      rest.to += part.bytes;
      rest.offset += part.bytes;
      rest.bytes -= part.bytes;
    }
  }
  return jobs;
}

Lane::Queued Source::Poison(PageId page, Address base, const FenceSet& after) {
  std::vector<Copy> copies;
  AddConstant(copies, *poison_, base + layout_.Start(page), layout_.Size(page));
  return link_.Upload(Urgency::kDemand, after, copies, Label(page));
}

Lane::Queued Source::Scrub(PageId page, Address base) {
  std::vector<Copy> copies;
  Bytes end = layout_.Start(page);
  for (const Segment& segment : layout_.Segments(page)) {
    AddConstant(copies, *zeros_, base + end, segment.vbar_offset - end);
    end = segment.vbar_offset + segment.bytes;
  }
  AddConstant(copies, *zeros_, base + end, layout_.Start(page + 1) - end);
  return copies.empty() ? Lane::Queued{} : link_.Upload(Urgency::kDemand, {}, copies, Label(page));
}

Lane::Queued Source::WriteBack(std::span<const Overlay> overlays, const FenceSet& after) {
  if (overlays.empty()) return {};
  std::vector<Copy> copies;
  for (const auto& [segment, address, buffer] : overlays) {
    copies.push_back({address, buffer->data(), segment->bytes});
  }
  const Tensor& first = manifest_.tensors()[overlays.front().segment->tensor];
  Lane::Queued queued = link_.Download(after, copies, manifest_.weights()[first.weight].name);
  if (queued.error) return queued;
  for (const auto& [segment, address, buffer] : overlays) {
    std::shared_ptr<PinnedBuffer>& overlay = overlays_[layout_.Index(*segment)];
    if (overlay != nullptr) continue;
    overlay = buffer;
    overlay_bytes_ += segment->bytes;
    written_[segment->tensor] = true;
    ++version_;
  }
  return queued;
}

bool Source::HasOverlay(PageId page) const {
  return std::ranges::any_of(layout_.Segments(page), [&](const Segment& segment) {
    return overlays_[layout_.Index(segment)] != nullptr;
  });
}

void Source::DropOverlays() {
  if (overlay_bytes_ == 0) return;
  std::ranges::fill(overlays_, nullptr);
  written_.assign(written_.size(), false);
  overlay_bytes_ = 0;
  ++version_;
}

bool Source::MayReadInPlace(TensorId id) const {
  const Window* window = windows_.Of(id).get();
  return window != nullptr && window->state != Window::State::kRefused && !written_[id] &&
         LiesReadableInPlace(manifest_.tensors()[id]);
}

void Source::AwaitRegistration() {
  for (const std::shared_ptr<Window>& window : windows_.all()) registrar_.Await(window);
}

std::optional<Address> Source::AddressInPlace(TensorId tensor) {
  if (!registrar_.Await(windows_.Of(tensor))) return {};
  const Window& window = *windows_.Of(tensor);
  return window.address + std::get<FileExtent>(manifest_.tensors()[tensor].origin).offset -
         window.offset;
}

Overlay Source::ReserveOverlay(const Segment& segment, Address address) {
  const std::shared_ptr<PinnedBuffer>& existing = overlays_[layout_.Index(segment)];
  return {&segment, address,
          existing ? existing : std::make_shared<PinnedBuffer>(link_, segment.bytes)};
}

void Source::Read(const Segment& segment, std::span<std::byte> out) const {
  if (segment.is_padding) {
    std::ranges::fill(out, std::byte{0});
  } else if (const auto& overlay = overlays_[layout_.Index(segment)]) {
    std::memcpy(out.data(), overlay->data(), out.size());
  } else {
    ReadOrigin(manifest_.tensors()[segment.tensor].origin, segment.tensor_offset, out);
  }
}

}  // namespace libpager
