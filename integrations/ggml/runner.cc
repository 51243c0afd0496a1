#include "integrations/ggml/runner.h"

#include <atomic>

#include "integrations/ggml/model.h"

namespace libpager::ggml {
namespace {

constexpr size_t kMostSchedules = 1024;  // A graph has a new uid whenever it is built again.

std::atomic<uint64_t> next_uid = uint64_t{1} << 63;  // ggml's own count up from 1.

ggml_backend_buffer_ptr AllocateStock(const Device& device, size_t bytes) {
  ggml_backend_buffer_ptr buffer(
      ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(device.stock()), bytes));
  if (buffer == nullptr) throw std::runtime_error(device.name() + " has no memory left");
  return buffer;
}

}  // namespace

Runner::Runner(Device& device, ggml_backend_t stock)
    : device_(device),
      stock_(stock),
      bridges_{{{device, stock}, {device, stock}}},
      weights_(AllocateStock(device, 256)) {
  ggml_backend_buffer_set_usage(weights_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
}

ggml_status Runner::Run(const ggml_cgraph& graph) {
  const std::scoped_lock lock(device_.mutex());
  WarnIfUnpaged(graph);
  if (schedules_.empty()) ReviewBudget({});
  Schedule& schedule = ScheduleOf(graph);
  ggml_status status = GGML_STATUS_SUCCESS;
  for (size_t next = 0; next < schedule.segments.size() && status == GGML_STATUS_SUCCESS;) {
    try {
      status = RunBatch(graph, schedule, next);
    } catch (...) {
      stand_ins_.Restore();
      ggml_backend_synchronize(stock_);
      leases_.clear();
      schedules_.clear();  // So that the next graph begins with a review.
      throw;
    }
  }
  ReviewBudget(schedule.segments);  // For the next graph, now that the device is busy.
  return status;
}

void Runner::ReviewBudget(Batch segments) {
  const bool held_all = std::exchange(holds_all_, device_.HoldsAll());
  batch_bytes_.clear();
  for (const Segment& segment : segments) {
    if (!segment.pins.empty()) BatchBytesOf(segment);
  }
  if (holds_all_ != held_all) schedules_.clear();
}

void Runner::WarnIfUnpaged(const ggml_cgraph& graph) {
  if (std::exchange(has_looked_, true)) return;
  for (const ggml_tensor* node : std::span(graph.nodes, graph.n_nodes)) {
    const ggml_tensor* weight = node->op == GGML_OP_MUL_MAT ? node->src[0] : nullptr;
    if (weight == nullptr || !BlockOf(*weight) ||
        !std::string_view(weight->name).ends_with(".weight"))
      continue;
    if (WeightOf(weight) == nullptr)
      Say("only a mapped model is paged, and this is not: leave out any of --no-mmap, -dio, -lm "
          "and -sm tensor");
    return;
  }
}

Runner::Schedule& Runner::ScheduleOf(const ggml_cgraph& graph) {
  const auto known = schedules_.find(graph.uid);
  if (graph.uid != 0 && known != schedules_.end()) return known->second;
  if (schedules_.size() >= kMostSchedules) schedules_.clear();
  std::vector<Segment> segments = Cut(graph, holds_all_);
  const size_t count = segments.size();
  return schedules_[graph.uid] = {std::move(segments), std::vector<Launch>(count)};
}

ggml_status Runner::RunBatch(const ggml_cgraph& graph, Schedule& schedule, size_t& next) {
  Launch& launch = schedule.launches[next];
  const Batch rest = Batch(schedule.segments).subspan(next);
  if (rest[0].experts != nullptr) {
    PinExperts(rest[0]);  // First, since a new cache may need the room of any weight.
  } else {
    bridge_ = &bridges_[bridge_ == bridges_.data() ? 1 : 0];
  }
  const Batch batch = PinBatch(rest);
  next += batch.size();

  // A uid that repeats tells the stock back end that nothing has moved.
  const int end = batch.back().end;
  if (launch.uid == 0 || launch.end != end || launch.shown != stand_ins_.shown())
    launch = {end, stand_ins_.shown(), next_uid++};
  ggml_cgraph part = graph;
  part.nodes += batch[0].begin;
  part.n_nodes = end - batch[0].begin;
  part.uid = graph.uid != 0 ? launch.uid : 0;
  if (!batch[0].pins.empty() && BatchBytesOf(batch[0]) == 0) KeepFromCapture(part);
  if (!leases_.empty()) bridge_->Lead();
  const ggml_status status = ggml_backend_graph_compute_async(stock_, &part);
  stand_ins_.Restore();
  EndLeases();
  return status;
}

uint64_t& Runner::BatchBytesOf(const Segment& segment) {
  const Model* model = segment.pins[0].model;
  const auto [limit, is_new] = batch_bytes_.try_emplace(model);
  if (is_new) limit->second = model->BatchBytes(holds_all_);
  return limit->second;
}

// Weights that stay need no launch of their own. Experts do: their ids must have been queued.
Runner::Batch Runner::PinBatch(Batch rest) {
  std::vector<Segment::Pin> pins = rest[0].pins;
  size_t count = 1;
  for (uint64_t bytes = rest[0].bytes; count < rest.size() && pins.size() <= 1; ++count) {
    const Segment& segment = rest[count];
    bytes += segment.bytes;
    if (segment.experts != nullptr || segment.pins.size() != 1 || bytes > BatchBytesOf(segment))
      break;
    const auto& [model, weights] = segment.pins[0];
    if (pins.empty()) pins.push_back({model});
    if (pins[0].model != model) break;
    std::vector<uint32_t>& all = pins[0].weights;
    std::ranges::copy_if(weights, std::back_inserter(all),
                         [&](uint32_t id) { return std::ranges::count(all, id) == 0; });
  }
  try {
    PinWeights(pins, rest.first(count));
  } catch (const pager::Error& error) {
    const pager_status status = error.status();
    if (count == 1 || (status != PAGER_ERROR_BUSY && status != PAGER_ERROR_BUDGET_TOO_SMALL)) throw;
    BatchBytesOf(rest[1]) = 0;  // The budget has fallen.
    PinWeights(rest[0].pins, rest.first(count = 1));
  }
  return rest.first(count);
}

// With one lease for each model, since each costs an event.
void Runner::PinWeights(std::span<const Segment::Pin> pins, Batch batch) {
  for (const auto& [model, weights] : pins) {
    const pager::Lease& lease = leases_.emplace_back(model->vbar().Pin(weights, bridge_->stream()));
    for (const Segment& segment : batch) {
      for (const Segment::Use& use : segment.uses) {
        if (!use.is_routed && use.weight->model == model)
          stand_ins_.Show(use, lease.Address<void>(use.weight->id));
      }
    }
  }
}

// Hundreds of small CUDA graphs that wait for copies leave the link idle for a fifth of the time.
// ggml captures only what repeats after the same first node, so all these begin with one.
void Runner::KeepFromCapture(ggml_cgraph& part) {
  nodes_.assign(1, &nothing_);
  nodes_.insert(nodes_.end(), part.nodes, part.nodes + part.n_nodes);
  part.nodes = nodes_.data();
  part.n_nodes = static_cast<int>(nodes_.size());
  part.uid = 0;
}

void Runner::PinExperts(const Segment& segment) {
  const ggml_tensor& ids = *segment.ids;
  int32_t* const room = RoomForIds(ggml_nelements(&ids));
  const int32_t* const packed = Packed(segment, room);
  bridge_->Follow();
  int32_t* slots = segment.needs_true_ids ? nullptr : room + ggml_nelements(&ids);
  const pager::Lease& lease = leases_.emplace_back(segment.experts->model->mixture().Pin(
      segment.experts->stack->layer, packed, ids.ne[0], ids.ne[1], slots, bridge_->stream()));
  ggml_tensor* const shown = slots != nullptr
                                 ? &stand_ins_.Like(ids, &segment.experts->stack, ids_.get(), slots)
                                 : nullptr;
  for (const Segment::Use& use : segment.uses) {
    if (use.is_routed) stand_ins_.Show(use, lease.Bank(use.weight->stack->bank), shown);
  }
}

// Those of several tokens are a view of the first columns of a ranking.
const int32_t* Runner::Packed(const Segment& segment, int32_t* room) {
  if (ggml_is_contiguous(segment.ids)) return static_cast<const int32_t*>(segment.ids->data);
  ggml_tensor* copy = &stand_ins_.Like(*segment.ids, segment.experts, ids_.get(), room);
  copy->op = GGML_OP_CONT;
  copy->flags = GGML_TENSOR_FLAG_COMPUTE;
  copy->src[0] = segment.ids;
  ggml_cgraph graph{.n_nodes = 1, .nodes = &copy};
  if (ggml_backend_graph_compute_async(stock_, &graph) != GGML_STATUS_SUCCESS)
    throw std::runtime_error("ggml could not copy the routed ids");
  return room;
}

// For that many, and their slots.
int32_t* Runner::RoomForIds(size_t count) {
  const size_t bytes = 2 * count * sizeof(int32_t);
  if (ids_ == nullptr || ggml_backend_buffer_get_size(ids_.get()) < bytes) {
    ggml_backend_synchronize(stock_);
    ids_ = AllocateStock(device_, std::max<size_t>(2 * bytes, 1 << 20));
  }
  return static_cast<int32_t*>(ggml_backend_buffer_get_base(ids_.get()));
}

void Runner::EndLeases() {
  if (leases_.empty()) return;
  bridge_->Follow();
  for (pager::Lease& lease : leases_) lease.Unpin();
  leases_.clear();
}

}  // namespace libpager::ggml
