// The expert cache on recorded routing: its misses beside LRU's, and a token beside its floor.
// docs/guides/experts.md gives the format of a trace.
#include <absl/cleanup/cleanup.h>

#include <bit>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <random>
#include <regex>

#include "libpager/api/handles.h"
#include "libpager/os/clock.h"
#include "pager/pager.hpp"
#include "tools/pagerctl/consumer.h"

namespace libpager {
namespace {

struct Routing {
  struct Pin {
    uint32_t layer;
    std::vector<int32_t> ids;
  };

  // Of at most so many layers, from all over the model.
  Routing(const std::string& path, uint32_t most_layers) {
    const std::regex shape(R"(# model=.* n_layer=(\d+) n_expert=(\d+) n_expert_used=(\d+).*\r?)");
    const std::regex routed(R"(\d+,([01]),(\d+),(\d+),\d+,(\d+).*\r?)");
    std::map<std::array<uint32_t, 3>, std::vector<int32_t>> by_turn;
    std::ifstream file(path);
    if (!file) Fail(PAGER_ERROR_NOT_FOUND, "cannot open {}", path);
    std::smatch found;
    const auto number = [&](int group) { return static_cast<uint32_t>(std::stoul(found[group])); };
    for (std::string line; std::getline(file, line);) {
      if (std::regex_match(line, found, shape))
        std::tie(layers, experts, ids_per_token) = std::tuple(number(1), number(2), number(3));
      if (!std::regex_match(line, found, routed)) continue;
      if (layers == 0)
        Fail(PAGER_ERROR_BAD_FILE, "{} does not begin with a line '# model=...'", path);
      if (number(3) >= layers || number(4) >= experts)
        Fail(PAGER_ERROR_BAD_FILE, "{}: the model has no such layer or expert: {}", path, line);
      by_turn[{number(1), number(1) * number(2), number(3)}].push_back(std::stoi(found[4]));
    }
    const auto step = static_cast<uint32_t>(DivideUp(layers, std::max(most_layers, 1U)));
    for (auto& [turn, ids] : by_turn) {
      if (turn[2] % step == 0) (turn[0] == 0 ? prompt : decoding).push_back({turn[2] / step, ids});
    }
    if (prompt.empty() || decoding.empty())
      Fail(PAGER_ERROR_BAD_FILE, "{} must have rows of both phases, 0 and 1", path);
    layers = DivideUp(layers, step);
  }

  uint32_t layers = 0;
  uint32_t experts = 0;
  uint32_t ids_per_token = 0;
  std::vector<Pin> prompt;
  std::vector<Pin> decoding;
};

// In decoding, after the prompt. The experts of one pin do not evict each other.
uint64_t LruMisses(const Routing& trace, size_t slots) {
  std::list<uint32_t> recent;
  uint64_t misses = 0;
  for (const auto* pins : {&trace.prompt, &trace.decoding}) {
    misses = 0;
    for (const auto& [layer, ids] : *pins) {
      for (const int32_t id : ids) {
        misses += recent.remove(layer * trace.experts + id) == 0 ? 1 : 0;
        recent.push_front(layer * trace.experts + id);
      }
      if (recent.size() > slots) recent.resize(slots);
    }
  }
  return misses;
}

// Experts overlap in their file, which is then quick to write, but far larger than any cache.
Bytes OffsetOf(size_t expert, Bytes bytes) { return expert * RoundUp(bytes / 16, 32); }

// Normal bf16 numbers pack as trained ones do. Random bytes are like quantized ones, which do not.
void WriteExperts(const std::string& path, size_t count, Bytes bytes, bool packs) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0.02F);
  std::vector<uint16_t> values(bytes / 2 + count);
  for (uint16_t& value : values)
    value = packs ? std::bit_cast<uint32_t>(normal(random)) >> 16 : random();
  std::ofstream file(path, std::ios::binary);
  for (size_t expert = 0; expert * bytes < OffsetOf(count, bytes) + bytes; ++expert)
    file.write(reinterpret_cast<const char*>(&values[expert]), static_cast<std::streamsize>(bytes));
  if (!file.flush()) Fail(PAGER_ERROR_IO, "cannot write {}", path);
}

pager::Model ModelOf(const Routing& trace, const std::string& path, Bytes bytes,
                     std::vector<pager_range>& ranges) {
  pager::Model model;
  for (uint32_t layer = 0; layer < trace.layers; ++layer) {
    for (uint32_t expert = 0; expert < trace.experts; ++expert) {
      const std::string name = Format("{}.{}", layer, expert);
      const auto index = model.Add({.name = name.c_str(),
                                    .dtype = "BF16",
                                    .flags = PAGER_TENSOR_ROUTED,
                                    .bytes = bytes,
                                    .path = path.c_str(),
                                    .offset = OffsetOf(ranges.size(), bytes)});
      ranges.push_back({index.tensor, 0, bytes});
    }
  }
  return model;
}

// A layer's work is to read as many bytes as its experts have.
class Replay {
 public:
  Replay(const Routing& trace, const std::string& path, Bytes expert_bytes, double share)
      : trace_(trace),
        expert_bytes_(expert_bytes),
        model_(ModelOf(trace, path, expert_bytes, ranges_)),
        pager_({.struct_size = sizeof(pager_options),
                .budget = static_cast<Bytes>(share * static_cast<double>(model_.Info().bytes))}),
        experts_(vbar_, {.layer_count = trace.layers,
                         .expert_count = trace.experts,
                         .part_count = 1,
                         .routed_count = trace.ids_per_token,
                         .ranges = ranges_.data()}) {}

  // Returns whether the targets were met.
  bool Run(const std::string& name, bool packs) {
    Decode(trace_.prompt);
    experts_.get()->cache.sources().AwaitPacking();
    // The driver's tables for packed copies shrink the cache, which then starts empty.
    if (packs) Decode(trace_.prompt);
    const pager_experts_stats before = experts_.Stats();
    if (before.cached_layers < trace_.layers)
      Fail(PAGER_ERROR_UNSUPPORTED, "some layers are not cached on this device: {}",
           device_.info().description);
    const double seconds = Decode(trace_.decoding);
    const pager_experts_stats after = experts_.Stats();
    const auto misses = static_cast<double>(after.misses - before.misses);
    const double plain = Plainly();
    const double link = misses * static_cast<double>(expert_bytes_) / LinkRate();
    const double floor = plain + link;
    const double to_microseconds = 1e6 / static_cast<double>(trace_.decoding.size());
    const double over_lru = misses / static_cast<double>(LruMisses(trace_, after.cached_slots));
    const double target = packs ? 0.85 : 1.05;
    std::cout << Format(
        "{}: {} slots, {} layers packed, {:.1f}% missed, {:.3f} of LRU's misses (at most 1); "
        "a layer takes {:.1f} us, {:.3f} of {:.1f} plain + {:.1f} for the link (at most {})\n",
        name, after.cached_slots, after.packed_layers,
        100 * misses / static_cast<double>(after.lookups - before.lookups), over_lru,
        seconds * to_microseconds, seconds / floor, plain * to_microseconds, link * to_microseconds,
        target);
    return over_lru <= 1 && seconds / floor <= target;
  }

 private:
  double Time(const std::function<void()>& queue) {
    link_.Wait(*link_.events().Record(stream_.get()));
    const auto start = Clock::now();
    queue();
    link_.Wait(*link_.events().Record(stream_.get()));
    return Seconds(Clock::now() - start).count();
  }

  void Compute(Address bank) {
    consumer_.Read(stream_.get(), 0, bank, trace_.ids_per_token * expert_bytes_, {});
  }

  double Decode(const std::vector<Routing::Pin>& pins) {
    std::vector<int32_t> all;
    for (const Routing::Pin& pin : pins) all.insert(all.end(), pin.ids.begin(), pin.ids.end());
    const Bytes bytes = all.size() * sizeof(int32_t);
    const Address numbers = device_.Allocate(bytes);
    device_.Upload(stream_.get(), numbers, reinterpret_cast<const std::byte*>(all.data()), bytes);
    const double seconds = Time([&] {
      auto* next = reinterpret_cast<int32_t*>(numbers);
      for (const auto& [layer, ids] : pins) {
        const pager::Lease lease =
            experts_.Pin(layer, next, next, ids.size(), reinterpret_cast<void*>(stream_.get()));
        Compute(reinterpret_cast<Address>(lease.Bank(0).address));
        next += ids.size();
      }
    });
    device_.Free(numbers, bytes);
    return seconds;
  }

  double Plainly() {
    const Bytes bytes = trace_.ids_per_token * expert_bytes_;
    const Address memory = device_.Allocate(bytes * trace_.layers);  // Too much for a cache.
    const double seconds = Time([&] {
      for (const Routing::Pin& pin : trace_.decoding) Compute(memory + pin.layer * bytes);
    });
    device_.Free(memory, bytes * trace_.layers);
    return seconds;
  }

  double LinkRate() {
    const Bytes bytes = 64 * expert_bytes_;
    const PinnedBuffer from(link_, bytes);
    const Address to = device_.Allocate(bytes);
    const auto copy = [&] { device_.Upload(stream_.get(), to, from.data(), bytes); };
    const double seconds = std::min({Time(copy), Time(copy), Time(copy)});
    device_.Free(to, bytes);
    return static_cast<double>(bytes) / seconds;
  }

  const Routing& trace_;
  const Bytes expert_bytes_;
  std::vector<pager_range> ranges_;
  const pager::Model model_;
  pager::Pager pager_;
  pager::Vbar vbar_{pager_, model_};
  pager::Experts experts_;
  Link& link_ = pager_.get()->pager.link();
  Device& device_ = link_.device();
  Consumer consumer_{link_, 1};
  const OwnedStream stream_{device_};
};

}  // namespace
}  // namespace libpager

int main(int count, char** arguments) try {
  using namespace libpager;
  const std::string kind = count == 7 ? arguments[3] : "";
  if (kind != "bf16" && kind != "random") {
    std::cerr
        << "usage: routing_bench TRACE MOST_LAYERS bf16|random EXPERT_SIZE SHARE NEW_FILE, as "
           "in: qwen.csv 48 random 3MiB 25% /scratch/experts\n";
    return 2;
  }
  const Routing trace(arguments[1], std::stoul(arguments[2]));
  const Bytes bytes = RoundUp(ParseSize(arguments[4]), 16);
  const double share = ParsePercent(arguments[5]);
  const std::string path = arguments[6];
  if (std::filesystem::exists(path)) Fail(PAGER_ERROR_INVALID_ARGUMENT, "{} exists already", path);
  const absl::Cleanup remove = [&] { std::filesystem::remove(path); };
  WriteExperts(path, size_t{trace.layers} * trace.experts, bytes, kind == "bf16");
  return Replay(trace, path, bytes, share).Run(kind, kind == "bf16") ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
