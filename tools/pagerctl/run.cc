#include "tools/pagerctl/run.h"

#include "libpager/device/host_device.h"
#include "libpager/model/open.h"
#include "libpager/os/clock.h"
#include "libpager/os/parallel.h"
#include "libpager/paging/vbar.h"
#include "tools/pagerctl/baseline.h"
#include "tools/pagerctl/consumer.h"
#include "tools/pagerctl/progress.h"

namespace libpager {
namespace {

constexpr Bytes kRowBytes = 64 * kKiB;  // What a later step reads of a table that stays in place.
constexpr int kSteadySteps = 4;
constexpr int kMostSteps = 100;

Options PagerOptions(const RunOptions& options, Bytes model_bytes) {
  Options chosen{.device = options.device, .budget = ParseSize(options.budget, model_bytes)};
  if (options.host_budget) chosen.host_budget = ParseSize(*options.host_budget, model_bytes);
  return chosen;
}

class Runner {
 public:
  Runner(const RunOptions& options, const std::shared_ptr<const Manifest>& manifest)
      : options_(options),
        manifest_(*manifest),
        pager_(PagerOptions(options, manifest->bytes())),
        vbar_(Vbar::Open(pager_, manifest)),
        stream_(pager_.device()),
        consumer_(pager_.link(), manifest->tensors().size()),
        reads_(manifest->tensors().size()) {}

  RunResult Run() {
    result_.device = pager_.device().info().name;
    result_.device_description = pager_.device().info().description;
    result_.memory_path = pager_.device().info().path;
    result_.why_copying_back = consumer_.why_copying_back();
    result_.page_bytes = vbar_->layout().unit_bytes();
    progress_.Show("reading the model");
    ParallelFor(reads_.size(), [&](size_t id) {
      const Tensor& tensor = manifest_.tensors()[id];
      reads_[id] = {tensor.bytes, ChecksumOf(tensor, tensor.bytes)};
    });
    TimeSteps();
    vbar_->Close();  // So that the scratch memory, too, is within the budgets.
    pager_.host().AwaitReleases();
    MeasureFloor();
    return result_;
  }

 private:
  struct Read {
    Bytes bytes = 0;
    ChecksumWord checksum = 0;
  };

  ChecksumWord ChecksumOf(const Tensor& tensor, Bytes bytes) {
    const auto& [file, offset] = std::get<FileExtent>(tensor.origin);
    const auto direct = is_short_of_ram_ ? pager_.host().OpenDirect(file) : nullptr;
    const BlockBuffer chunk(pager_.host().staging().chunk);
    const BlockBuffer bounce(chunk.span().size());
    ChecksumWord sum = 0;
    for (Bytes done = 0; done < bytes; done += chunk.span().size()) {
      const std::span part = chunk.span().first(std::min<Bytes>(chunk.span().size(), bytes - done));
      direct ? direct->Read(offset + done, part, bounce.span()) : file->Read(offset + done, part);
      sum += Checksum(part.data(), part.size(), done / sizeof(ChecksumWord));
    }
    return sum;
  }

  void TimeSteps() {
    std::vector<Seconds> times;
    pager_stats before{};
    int steady = 1;  // The first step that is.
    for (int& step = result_.steps;
         step < options_.steps.value_or(std::min(steady + kSteadySteps, kMostSteps)); ++step) {
      progress_.Show(Format("step {}", step + 1));
      before = vbar_->Stats();
      const auto start = Clock::now();
      const std::vector<TensorId> in_place = Step();
      times.emplace_back(Clock::now() - start);
      Check();
      if (!vbar_->IsSettled()) steady = std::max(step, 1);  // That tells of the step before.
      for (const TensorId id : in_place) {
        if (reads_[id].bytes <= kRowBytes) continue;
        reads_[id] = {kRowBytes, ChecksumOf(manifest_.tensors()[id], kRowBytes)};
      }
    }
    const pager_stats& after = result_.stats = vbar_->Stats();
    result_.first_step = result_.step = times.front();
    result_.streamed_bytes_per_step = after.streamed_bytes_per_step;
    result_.disk_bytes_per_step = after.disk_bytes - before.disk_bytes;
    result_.staged_bytes_per_step = after.staged_bytes - before.staged_bytes;
    if (times.size() == 1) return;
    result_.step = Median({times.begin() + steady, times.end()});
    result_.streamed_bytes_per_step = after.uploaded_bytes - before.uploaded_bytes;
    result_.steady_mapping_calls = after.mapping_calls - before.mapping_calls;
    result_.steady_host_waits = after.host_waits - before.host_waits;
  }

  // Returns the tensors that were read in place.
  std::vector<TensorId> Step() {
    std::vector<TensorId> in_place;
    const Bytes step_bytes = StepBytes();
    for (const WeightId id : manifest_.Order()) {
      const Weight& weight = manifest_.weights()[id];
      Lease lease;
      vbar_->Pin({&id, 1}, stream_.get(),
                 weight.kind == WeightKind::kTable ? Access::kRows : Access::kRead, lease);
      for (const TensorId tensor : weight.tensors) {
        Consume(tensor, lease.AddressOf(tensor), step_bytes);
        if (lease.in_place) in_place.push_back(tensor);
      }
      lease.Unpin();
    }
    Finish(pager_.link(), stream_.get());
    return in_place;
  }

  Bytes StepBytes() const {
    Bytes bytes = 0;
    for (const Read& read : reads_) bytes += read.bytes;
    return bytes;
  }

  void Consume(TensorId tensor, Address address, Bytes step_bytes) {
    const Bytes bytes = reads_[tensor].bytes;
    if (bytes == 0) return;
    const double share = static_cast<double>(bytes) / static_cast<double>(step_bytes);
    consumer_.Read(stream_.get(), tensor, address, bytes, {.duration = options_.compute * share});
  }

  void Check() {
    for (TensorId id = 0; id < reads_.size(); ++id) {
      if (reads_[id].bytes == 0) continue;
      ++result_.reads;
      if (consumer_.Result(id) == reads_[id].checksum) continue;
      if (result_.mismatches++ == 0) result_.first_mismatch = manifest_.tensors()[id].name;
    }
  }

  void MeasureFloor() {
    progress_.Show("measuring the link and the unpaged step");
    const Bytes budget = result_.stats.budget_bytes;
    const Bytes largest = std::ranges::max(reads_, {}, &Read::bytes).bytes;
    const Bytes for_the_link = RoundDown(std::min(budget, 256 * kMiB), result_.page_bytes);
    const Scratch scratch(pager_.device(), std::max(largest, for_the_link));
    const pager_stats host = pager_.Stats();
    const Bytes spare_ram = Less(host.host_budget_bytes, host.host_bytes);
    result_.link_rate =
        MeasureLinkRates(pager_.link(), manifest_, scratch, {spare_ram, is_short_of_ram_})
            .fastest();

    const Bytes step_bytes = StepBytes();
    std::vector<Seconds> times;
    for (int run = 0; run < std::min(result_.steps, 3); ++run) {
      const auto start = Clock::now();
      for (TensorId id = 0; id < reads_.size(); ++id) Consume(id, scratch.address(), step_bytes);
      Finish(pager_.link(), stream_.get());
      times.emplace_back(Clock::now() - start);
    }
    result_.unpaged_step = Median(times);
    const auto overflow = static_cast<double>(Less(step_bytes, budget));
    result_.floor = std::max(result_.unpaged_step, Seconds(overflow / result_.link_rate));
    if (!is_short_of_ram_) return;
    progress_.Show("measuring the disk");
    result_.disk_rate = MeasureDirectRate(pager_.host(), manifest_);
    const auto unheld = static_cast<double>(Less(step_bytes, budget + host.host_budget_bytes));
    result_.floor = std::max(result_.floor, Seconds(unheld / *result_.disk_rate));
  }

  const RunOptions& options_;
  const Manifest& manifest_;
  Pager pager_;
  const Vbar::Ptr vbar_;
  const bool is_short_of_ram_ = vbar_->bypasses_cache();
  const OwnedStream stream_;
  Consumer consumer_;
  std::vector<Read> reads_;  // Of each tensor.
  Progress progress_;
  RunResult result_;
};

}  // namespace

RunResult Run(const RunOptions& options) {
  const auto manifest = std::make_shared<const Manifest>(OpenModel(options.model));
  if (manifest->bytes() == 0) {
    Fail(PAGER_ERROR_BAD_FILE, "{} has no weights to page", Printable(options.model));
  }
  return Runner(options, manifest).Run();
}

}  // namespace libpager
