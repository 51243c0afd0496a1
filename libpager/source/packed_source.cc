#include "libpager/source/packed_source.h"

namespace libpager {

void PackedSource::Describe(const Request& request, Recipe& recipe) const {
  if (!request.packed) return below_.Describe(request, recipe);
  const PageId page = request.page;
  const auto [bytes, tiles] = ShapeOf(page);
  recipe.decode = {*request.packed, bytes, request.base + layout_.Start(page), layout_.Size(page),
                   tiles};
  if (request.is_packed_there) return;
  if (IsCached(page)) return caches_->Describe(page, *request.packed, recipe);
  recipe.AddCopies(pinned_.all().at(page).buffer, bytes, *request.packed);
}

bool PackedSource::IsCached(PageId page) const {
  return uses_caches_ && (*caches_)[page].bytes > 0 && !edits_.TouchesPage(page);
}

DeviceEncoder::Shape PackedSource::ShapeOf(PageId page) const {
  if (!IsCached(page)) return forms_[page].shape;
  return {(*caches_)[page].bytes, (*caches_)[page].tile_count};
}

bool PackedSource::CanBring(PageId page) const {
  return IsCached(page) ||
         (forms_[page].shape.bytes > 0 && pinned_.Has(page, forms_[page].content));
}

uint64_t PackedSource::BeginForm(PageId page) { return forms_[page].content = ++last_content_; }

void PackedSource::SetShape(PageId page, uint64_t content, DeviceEncoder::Shape shape) {
  Form& form = forms_[page];
  if (form.content == content && std::exchange(form.shape, shape).bytes != shape.bytes) ++version_;
}

void PackedSource::Drop(PageId page) {
  const Form form = std::exchange(forms_[page], {});
  if (form.shape.bytes == 0) return;
  ++version_;
  if (pinned_.Find(page, form.content) != nullptr) pinned_.Drop(page);
}

void PackedSource::UseCaches(std::unique_ptr<PackedPages> caches) {
  caches_ = std::move(caches);
  uses_caches_ = true;
  ++cache_changes_;
}

Mappings PackedSource::GiveUpCaches() {
  if (!uses_caches_.exchange(false)) return {};
  ++cache_changes_;
  return caches_->origins().Close();
}

}  // namespace libpager
