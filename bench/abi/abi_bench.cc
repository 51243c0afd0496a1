// The C ABI's own costs, on the GPU if there is one. Each figure has its baseline beside it.
#include <benchmark/benchmark.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "libpager/base/format.h"
#include "libpager/device/cuda_abi.h"
#include "libpager/device/open.h"
#include "libpager/model/manifest.h"
#include "libpager/os/clock.h"
#include "libpager/os/library.h"
#include "pager/pager.hpp"
#include "tools/pagerctl/baseline.h"
#include "tools/pagerctl/consumer.h"

namespace libpager {
namespace {

constexpr uint32_t kBlocks = 50;
constexpr uint32_t kWeightsInBlock = 4;
constexpr uint32_t kWeights = kBlocks * kWeightsInBlock;

// A model of 50 blocks, each weight int8 with scales, in a temporary file.
class Bench {
 public:
  Bench() {
    const std::vector<char> content(weight_bytes, 1);
    std::ofstream out(path_, std::ios::binary);
    const Bytes scales = weight_bytes / 1024;
    for (uint32_t id = 0; id < kWeights; ++id) out.write(content.data(), std::ssize(content));
    out.close();
    for (uint32_t id = 0; id < kWeights; ++id) {
      const std::string name = Format("blocks.{}.{}", id / kWeightsInBlock, id % kWeightsInBlock);
      for (const bool is_scale : {false, true}) {
        model.Add({.name = (name + (is_scale ? ".weight_scale" : ".weight")).c_str(),
                   .weight_name = name.c_str(),
                   .bytes = is_scale ? scales : weight_bytes - scales,
                   .path = path_.c_str(),
                   .offset = id * weight_bytes + (is_scale ? weight_bytes - scales : 0)});
      }
    }
    whole_file.Add({.bytes = bytes, .origin = FileExtent{std::make_shared<File>(path_)}}, "all");
    std::filesystem::remove(path_);
    benchmark::AddCustomContext("device", device->info().name + ", " + device->info().description);
  }

  void* stream_handle() const { return reinterpret_cast<void*>(stream); }

  Log log;
  const std::unique_ptr<Device> device = OpenDevice({}, log);
  Link link{*device, log, {}};
  const OwnedStream own_stream{*device};
  const Stream stream = device->info().is_host ? Stream::kNull : own_stream.get();
  const Bytes weight_bytes = device->info().is_host ? kMiB : 48 * kMiB;
  const Bytes bytes = kWeights * weight_bytes;
  pager::Model model;
  Manifest whole_file;

 private:
  const std::string path_ =
      std::filesystem::temp_directory_path() / Format("pager-bench-{:x}", std::random_device()());
};

// The one driver call that an unpin cannot do without.
void RecordEvent(benchmark::State& state, Bench* bench) {
  const Event event = bench->device->CreateEvent();
  for (auto _ : state) bench->device->Record(event, bench->stream);
  bench->device->DestroyEvent(event);
}

// All that a pin and its unpin ask the driver.
void StreamCalls(benchmark::State& state, Bench* bench) {
  Device& device = *bench->device;
  const Event event = device.CreateEvent();
  for (auto _ : state) {
    device.IsCapturing(bench->stream);
    device.IsCapturing(bench->stream);
    device.StreamId(bench->stream);
    device.Record(event, bench->stream);
  }
  device.DestroyEvent(event);
}

// Cycles through the first `state.range(0)` weights.
void PinAndUnpinResident(benchmark::State& state, Bench* bench) {
  pager::Pager pager({.budget = 2 * bench->bytes});
  pager::Vbar vbar(pager, bench->model);
  for (uint32_t id = 0; id < 3 * kWeights; ++id) vbar.Pin(id % kWeights, PAGER_NO_STREAM).Unpin();
  uint32_t weight = 0;
  for (auto _ : state) {
    pager_lease* lease = nullptr;
    if (pager_pin(vbar.get(), &weight, 1, bench->stream_handle(), 0, &lease) != PAGER_OK ||
        pager_unpin(lease) != PAGER_OK) {
      state.SkipWithError(pager_error_message());
      break;
    }
    if (++weight == state.range(0)) weight = 0;
  }
}

// Among `state.range(0)` live allocations of mixed sizes, frees the oldest and allocates another.
void AllocateAndFreeCached(benchmark::State& state, Bench* bench) {
  pager::Pager pager({.budget = 4 * kGiB});
  std::vector<void*> live(state.range(0));
  std::minstd_rand random;
  size_t next = 0;
  const auto replace = [&] {
    void*& address = live[next++ % live.size()];
    pager.Free(address, bench->stream_handle());
    address = pager.Allocate(kKiB << (random() % 13), bench->stream_handle());
  };
  while (next < 10'000) replace();
  for (auto _ : state) replace();
  for (void* address : live) pager.Free(address, bench->stream_handle());
}

enum class HostWait { kNone, kStream, kDevice };

// At half the model's size, with compute at `state.range(0)` percent of the link's time. Debugging
// code adds the waits, one after each weight.
void SteadyStep(benchmark::State& state, Bench* bench, HostWait wait) {
  const Scratch scratch(*bench->device, 4 * bench->weight_bytes);
  const Seconds link(static_cast<double>(bench->bytes) / 2 /
                     MeasureLinkRates(bench->link, bench->whole_file, scratch).fastest());
  const Consumer::Timing timing{.duration = link * state.range(0) / 100 / kWeights};
  Consumer consumer(bench->link, kWeights);
  const auto wait_for_device =
      reinterpret_cast<cuda::Result (*)()>(bench->device->info().name.starts_with("cuda")
                                               ? Library("libcuda.so.1").Require("cuCtxSynchronize")
                                               : nullptr);
  const auto step = [&](pager::Vbar* vbar) {
    const auto start = Clock::now();
    for (uint32_t id = 0; id < kWeights; ++id) {
      pager::Lease lease = vbar ? vbar->Pin(id, bench->stream_handle()) : pager::Lease();
      consumer.Read(bench->stream, id,
                    vbar ? reinterpret_cast<Address>(lease.Address(2 * id)) : scratch.address(),
                    bench->weight_bytes, timing);
      lease.Unpin();
      if (wait == HostWait::kStream) Finish(bench->link, bench->stream);
      if (wait == HostWait::kDevice && wait_for_device != nullptr) wait_for_device();
    }
    Finish(bench->link, bench->stream);
    return Seconds(Clock::now() - start);
  };
  const Seconds floor = std::max(link, Median({step(nullptr), step(nullptr), step(nullptr)}));

  pager::Pager pager({.budget = bench->bytes / 2});
  pager::Vbar vbar(pager, bench->model);
  step(&vbar);
  const pager_stats before = pager.Stats();
  std::vector<Seconds> times;
  for (auto _ : state) times.push_back(step(&vbar));
  const pager_stats after = pager.Stats();
  state.counters["step/floor"] = Median(times) / floor;
  state.counters["mapping_calls"] = static_cast<double>(after.mapping_calls - before.mapping_calls);
  state.counters["pager_waits"] = static_cast<double>(after.host_waits - before.host_waits);
}

}  // namespace
}  // namespace libpager

int main(int argc, char** argv) {
  using namespace libpager;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  Bench bench;
  bench.device->AdoptThread();  // An engine has its context current too.
  benchmark::RegisterBenchmark("RecordEvent", RecordEvent, &bench);
  benchmark::RegisterBenchmark("StreamCalls", StreamCalls, &bench);
  benchmark::RegisterBenchmark("AllocateAndFreeCached", AllocateAndFreeCached, &bench)
      ->ArgName("live")
      ->Arg(1)
      ->Arg(100);
  benchmark::RegisterBenchmark("PinAndUnpinResident", PinAndUnpinResident, &bench)
      ->ArgName("weights")
      ->Arg(kWeights)
      ->Arg(1);
  for (const auto& [name, wait] : {std::pair("SteadyStep", HostWait::kNone),
                                   std::pair("SteadyStep/stream_waits", HostWait::kStream),
                                   std::pair("SteadyStep/device_waits", HostWait::kDevice)}) {
    benchmark::RegisterBenchmark(name, SteadyStep, &bench, wait)
        ->ArgName("compute%")
        ->Arg(25)
        ->Arg(100)
        ->Arg(200)
        ->Iterations(5)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
