#include "libpager/source/repeatable_edits.h"

#include <algorithm>

namespace libpager {

bool RepeatableEdits::TouchesPage(PageId page) const {
  return !empty() && std::ranges::any_of(layout_.Segments(page),
                                         [&](const Segment& segment) { return Covers(segment); });
}

std::vector<RepeatableEdits::Ptr> RepeatableEdits::Of(std::span<const TensorId> tensors) const {
  std::vector<Ptr> found;
  for (const TensorId tensor : tensors) {
    if (Of(tensor) != nullptr) found.push_back(Of(tensor));
  }
  std::ranges::sort(found, {}, [](const Ptr& edit) { return edit->tensors.front(); });
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::vector<RepeatableEdits::Ptr> RepeatableEdits::All() const {
  std::vector<Ptr> all;
  for (TensorId tensor = 0; all.size() < count_; ++tensor) {
    if (Of(tensor) != nullptr && Of(tensor)->tensors.front() == tensor) all.push_back(Of(tensor));
  }
  return all;
}

const RepeatableEdit& RepeatableEdits::Add(std::span<const TensorId> tensors,
                                           RepeatableEdit::Apply apply) {
  const auto edit = std::make_shared<RepeatableEdit>(RepeatableEdit{
      {tensors.begin(), tensors.end()}, std::move(apply), layout_.SegmentsOf(tensors)});
  for (const TensorId tensor : tensors) of_tensors_[tensor] = edit;
  ++count_;
  return *edit;
}

void RepeatableEdits::Remove(TensorId one_of_its_tensors) {
  const Ptr edit = Of(one_of_its_tensors);
  if (edit == nullptr) return;
  for (const TensorId tensor : edit->tensors) of_tensors_[tensor] = nullptr;
  --count_;
}

}  // namespace libpager
