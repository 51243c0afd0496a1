#pragma once

#include <functional>
#include <optional>

#include "libpager/device/device.h"
#include "libpager/plan/layout.h"

namespace libpager {

// Some tensors of one weight, and the caller's function that turns their sources' bytes into
// theirs, in place.
struct RepeatableEdit {
  // Queues that work, or with no stream does it. Returns whether it succeeded.
  using Apply = std::function<bool(std::span<const Address>, const std::optional<Stream>&)>;

  std::vector<TensorId> tensors;
  Apply apply;
  std::vector<const Segment*> segments;  // Of those tensors, without their padding.
  bool is_being_applied = false;
  bool has_failed = false;  // What it left on the device is of no use.
};

// The edits of one model that need no copy. The pager's lock guards it.
class RepeatableEdits {
 public:
  using Ptr = std::shared_ptr<RepeatableEdit>;

  RepeatableEdits(const Manifest& manifest, const Layout& layout)
      : layout_(layout), of_tensors_(manifest.tensors().size()) {}

  bool empty() const { return count_ == 0; }
  // Null if it has none.
  const Ptr& Of(TensorId tensor) const { return of_tensors_[tensor]; }
  bool Covers(const Segment& segment) const {
    return !empty() && !segment.is_padding && Of(segment.tensor) != nullptr;
  }
  bool TouchesPage(PageId page) const;
  // Each once.
  std::vector<Ptr> Of(std::span<const TensorId> tensors) const;
  std::vector<Ptr> All() const;

  // The tensors must have none.
  const RepeatableEdit& Add(std::span<const TensorId> tensors, RepeatableEdit::Apply apply);
  void Remove(TensorId one_of_its_tensors);

 private:
  const Layout& layout_;
  std::vector<Ptr> of_tensors_;
  size_t count_ = 0;
};

}  // namespace libpager
