#include "libpager/source/packed_source.h"

#include "libpager/base/error.h"

namespace libpager {
namespace {

constexpr Bytes kMarginsInForm = 256;  // Another edit changes a page's packed size by less.

}  // namespace

void PackedSource::Describe(const Request& request, Recipe& recipe) const {
  if (!request.packed) return below_.Describe(request, recipe);
  const PageId page = request.page;
  const auto [bytes, tiles] = ShapeOf(page);
  Decoding& decoding = recipe.decode.emplace(Decoding{
      {*request.packed, bytes, request.base + layout_.Start(page), layout_.Size(page), tiles}});
  if (request.is_packed_there) return;
  if (HasCopy(page)) return recipe.AddCopies(pinned_.all().at(page).buffer, bytes, *request.packed);
  if (CacheStateOf(page) == CachedPages::State::kAbsent)
    Fail(PAGER_ERROR_INTERNAL, "a page's packed form is nowhere");
  const CachedPages::Packed& cached = (*caches_)[page];
  decoding.packed_bytes = cached.bytes;
  decoding.tiles = cached.tile_count;
  if (cached.state != CachedPages::State::kChecked) {
    below_.Describe({page, layout_.Segments(page), request.base}, recipe);
    decoding.tally = caches_->TallyOf(page);
  }
  caches_->Describe(page, *request.packed, recipe);
}

Bytes PackedSource::RoomFor(PageId page) const {
  const Bytes bytes = BytesOf(page) == 0 && below_.TouchesPage(page) ? 0 : forms_[page].room;
  return bytes > 0 && caches_ != nullptr ? std::max(bytes, (*caches_)[page].bytes) : bytes;
}

bool PackedSource::HasCopy(PageId page) const {
  return BytesOf(page) > 0 && pinned_.Has(page, ContentOf(page));
}

CachedPages::State PackedSource::CacheStateOf(PageId page) const {
  if (caches_ == nullptr || below_.TouchesPage(page) || edits_.TouchesPage(page))
    return CachedPages::State::kAbsent;
  return (*caches_)[page].state;
}

uint64_t PackedSource::BeginForm(PageId page) { return forms_[page].content = ++last_content_; }

void PackedSource::SetShape(PageId page, uint64_t content, DeviceEncoder::Shape shape) {
  Form& form = forms_[page];
  if (form.content != content) return;
  const Bytes earlier_room = form.room;
  const Bytes margin = shape.bytes / kMarginsInForm;
  if (shape.bytes > form.room || form.room > shape.bytes + 4 * margin)
    form.room = shape.bytes + (edits_.TouchesPage(page) ? margin : 0);
  if (std::exchange(form.shape, shape).bytes != shape.bytes || form.room != earlier_room)
    ++version_;
}

void PackedSource::Drop(PageId page) {
  const Form form = std::exchange(forms_[page], {.room = forms_[page].room});
  if (form.shape.bytes == 0) return;
  if (form.room == form.shape.bytes) forms_[page].room += form.room / kMarginsInForm;
  has_expectations_ = true;
  ++version_;
  if (pinned_.Find(page, form.content) != nullptr) pinned_.Drop(page);
}

void PackedSource::DropExpectations() {
  if (!std::exchange(has_expectations_, false)) return;
  for (Form& form : forms_) {
    if (form.shape.bytes == 0 && std::exchange(form.room, 0) > 0) ++version_;
  }
}

void PackedSource::UseCaches(std::unique_ptr<CachedPages> caches) {
  caches_ = std::move(caches);
  published_caches_ = caches_.get();
  ++version_;
}

}  // namespace libpager
