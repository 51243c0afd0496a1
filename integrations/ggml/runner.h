#pragma once

#include <array>
#include <map>
#include <span>
#include <unordered_map>

#include "integrations/ggml/bridge.h"
#include "integrations/ggml/stand_ins.h"

namespace libpager::ggml {

// Queues graphs on a stock back end, a batch of segments at a time, each under its leases.
class Runner {
 public:
  Runner(Device& device, ggml_backend_t stock);

  ggml_status Run(const ggml_cgraph& graph);

 private:
  using Batch = std::span<const Segment>;
  // The last of a batch that began at some segment.
  struct Launch {
    int end = 0;
    std::vector<uintptr_t> shown;
    uint64_t uid = 0;
  };
  struct Schedule {
    std::vector<Segment> segments;
    std::vector<Launch> launches;
  };

  void ReviewBudget(Batch segments);
  Schedule& ScheduleOf(const ggml_cgraph& graph);
  void WarnIfUnpaged(const ggml_cgraph& graph);
  ggml_status RunBatch(const ggml_cgraph& graph, Schedule& schedule, size_t& next);
  uint64_t& BatchBytesOf(const Segment& segment);
  Batch PinBatch(Batch rest);
  void PinWeights(std::span<const Segment::Pin> pins, Batch batch);
  void KeepFromCapture(ggml_cgraph& part);
  void PinExperts(const Segment& segment);
  const int32_t* Packed(const Segment& segment, int32_t* room);
  int32_t* RoomForIds(size_t count);
  void EndLeases();

  Device& device_;
  ggml_backend* const stock_;
  // A batch's pins would wait for the last one's unpins if they had the same stream.
  std::array<Bridge, 2> bridges_;
  Bridge* bridge_ = bridges_.data();
  const ggml_backend_buffer_ptr weights_;  // It holds nothing.
  StandIns stand_ins_{weights_.get()};
  ggml_backend_buffer_ptr ids_;
  std::unordered_map<uint64_t, Schedule> schedules_;  // By the graph's uid.
  std::map<const Model*, uint64_t> batch_bytes_;      // As the last graph left them.
  std::vector<pager::Lease> leases_;
  ggml_tensor nothing_{};  // A node that is no operation.
  std::vector<ggml_tensor*> nodes_;
  bool holds_all_ = false;  // As the schedules assume.
  bool has_looked_ = false;
};

}  // namespace libpager::ggml
