#pragma once

#include "libpager/paging/loader.h"
#include "libpager/paging/unpinner.h"

namespace libpager {

// One model on one pager: its addresses, and the leases on them. Thread-safe. include/pager/pager.h
// states the contract of each call.
class Vbar {
 public:
  // Closes the vbar if that has not been done. If it cannot, the vbar is leaked, since the device
  // may still be using it.
  struct Closer {
    void operator()(Vbar* vbar) const;
  };
  using Ptr = std::unique_ptr<Vbar, Closer>;

  static Ptr Open(Pager& pager, std::shared_ptr<const Manifest> manifest);
  void Close();

  Pager& pager() const { return pager_; }
  const Manifest& manifest() const { return *model_->manifest; }
  const Layout& layout() const { return model_->layout; }
  // The pager's lock guards these.
  AddressSpace& space() { return space_; }
  PageKeeper& keeper() { return keeper_; }

  pager_stats Stats() { return pager_.Stats(&space_); }
  // Whether the host budget is too small for the page cache to hold it.
  bool bypasses_cache();
  // Whether it has packed and kept all that it is going to, as of its last step.
  bool IsSettled();
  void SetPriority(int32_t priority);
  void SetRows(WeightId weight, uint64_t rows);
  void Load();
  void Unload();
  void Revert(std::span<const TensorId> tensors);
  void SetEdit(std::span<const TensorId> tensors, const RepeatableEdit::Apply& apply);
  // Writes the results of repeatable edits, for a graph, which could not apply them.
  void WriteEdits(const std::optional<Stream>& stream);
  void CheckFiles();

  // These fill in `lease`, which must be new. With no stream, they wait for the bytes.
  void Pin(std::span<const WeightId> weights, const std::optional<Stream>& stream, Access access,
           Lease& lease);
  void Pin(std::span<const pager_range> ranges, const std::optional<Stream>& stream, Access access,
           Lease& lease);
  void Pin(std::shared_ptr<const GraphFootprint> footprint, const std::optional<Stream>& stream,
           Lease& lease);
  void PinBank(std::shared_ptr<const GraphFootprint> bank, Stream stream, Lease& lease);
  // Pins the page, waits for its bytes, and unpins it. That is no part of a step.
  void Bring(PageId page);
  // Under the pager's lock: ends a lease under which nothing has run.
  void Release(Lease& lease) { unpinner_.Release(lease); }

 private:
  Vbar(Pager& pager, std::shared_ptr<const Manifest> manifest);
  ~Vbar() = default;

  void RequireWeight(WeightId weight) const;
  void RequireEditable(std::span<const TensorId> tensors) const;
  void Replace(std::span<const TensorId> tensors, const RepeatableEdit::Apply& apply);
  Obstacle Discard(std::span<const Segment* const> segments);
  void WriteEdit(const RepeatableEdit& edit, const std::optional<Stream>& stream);
  void WriteUnchanged(const pager_range& range, const std::optional<Stream>& stream);
  void AddRange(const pager_range& range, Lease& lease) const;
  void DetachFromSource(const pager_range& range, const std::optional<Stream>& stream);
  void Acquire(Lease& lease);
  Obstacle UnmapAll();

  Pager& pager_;
  const std::shared_ptr<const Planner::Model> model_;
  SourceStack source_;
  StreamRunner runner_{pager_.link(), pager_.readers()};
  AddressSpace space_{model_, source_, runner_, pager_.table().store()};
  PageKeeper keeper_{pager_, space_};
  Unpinner unpinner_{pager_, space_, keeper_};
  Loader loader_{pager_, space_};  // Last, to end first.
};

}  // namespace libpager
