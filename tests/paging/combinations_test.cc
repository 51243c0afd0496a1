// Every feature with every other: each combination gives the right bytes.
#include "tests/support/captured_step.h"
#include "tests/support/packed_model.h"
#include "tests/support/settle.h"

namespace libpager::test {
namespace {

enum class From { kFile, kMemory, kEdits, kRepeatableEdits };

struct Combination {
  bool is_packed;
  From from;
  bool in_graph;
  MemoryPath path;
  bool is_short_of_ram;

  // What the hardware cannot do, as the refusal words it. Null if there is nothing.
  const char* Refusal() const {
    if (!in_graph) return nullptr;
    // A graph can neither map memory nor wait for the disk.
    if (path == MemoryPath::kUnaliased) return "maps anew in every step";
    if (is_short_of_ram && !is_packed && from != From::kMemory) return "the CPU has to read";
    return nullptr;
  }
};

std::ostream& operator<<(std::ostream& out, const Combination& one) {
  constexpr std::array kSources{"file", "memory", "edited", "repeated"};
  return out << Format("{}_{}_{}_{}_{}", one.is_packed ? "packed" : "raw",
                       kSources[static_cast<size_t>(one.from)], one.in_graph ? "graph" : "stream",
                       NameOf(one.path), one.is_short_of_ram ? "short" : "ample");
}

std::vector<Combination> AllCombinations() {
  constexpr std::array kPaths{MemoryPath::kAliased, MemoryPath::kUnaliased, MemoryPath::kPlain};
  std::vector<Combination> all;
  // Decoding is slow under a sanitizer.
  for (size_t n = 0; n < 96; n += kUnderSanitizer ? 11 : 1)
    all.push_back({n % 2 == 1, From(n / 2 % 4), n / 8 % 2 == 1, kPaths[n / 16 % 3], n / 48 == 1});
  return all;
}

class Combined : public Rig, public ::testing::WithParamInterface<Combination> {
 protected:
  void SetUp() override { Start({.device = "cuda", .forced = GetParam().path}); }
  void TearDown() override {
    for (std::byte* memory : pinned_) device().FreePinned(memory);
    Rig::TearDown();
  }

  // A graph copies from the caller's memory only if that is pinned.
  void MoveToMemory(pager_tensor& tensor, const std::string& content) {
    tensor = {.name = tensor.name, .bytes = tensor.bytes, .memory = content.data()};
    if (!GetParam().in_graph) return;
    std::byte* pinned = pinned_.emplace_back(device().AllocatePinned(content.size()));
    tensor.memory = std::memcpy(pinned, content.data(), content.size());
  }

  void Edit(pager::Vbar& vbar, TestModel& model, void* stream) {
    for (uint32_t id = 1; id < model.size(); id += 12) {
      if (GetParam().from == From::kRepeatableEdits) {
        Reverse(vbar, model, {id});
        continue;
      }
      std::ranges::reverse(model.contents[id]);
      const pager::Lease lease = vbar.Pin(id, stream, PAGER_PIN_WRITE);
      Write(stream, lease.Address<char>(id), model.contents[id]);
    }
  }

 private:
  const ScopedVariable packing_{"PAGER_PACKING", GetParam().is_packed ? "always" : "off"};
  std::vector<std::byte*> pinned_;
};
INSTANTIATE_TEST_SUITE_P(As, Combined, ::testing::ValuesIn(AllCombinations()),
                         ::testing::PrintToStringParamName());

TEST_P(Combined, EveryStepReadsTheRightBytes) {
  const Combination& it = GetParam();
  const Bytes unit = it.is_packed ? PackableModel::PageFor(page()) : std::max(page(), 32 * kKiB);
  TestModel model(
      RaggedSizes(unit),
      [&](uint32_t, pager_tensor& tensor, const std::string& content) {
        if (it.from == From::kMemory) MoveToMemory(tensor, content);
      },
      PackableModel::Mask(page()));
  pager_options options = Options(70 * unit);
  if (it.is_short_of_ram) options.host_budget = model.bytes * 9 / 10;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  if (it.from >= From::kEdits) Edit(vbar, model, stream);
  Steps(vbar, model, stream);
  if (it.Refusal() != nullptr) {
    EXPECT_FAILS(pager::Graph(vbar), PAGER_ERROR_UNSUPPORTED, it.Refusal());
    return;
  }

  std::optional<CapturedStep> graph;
  if (it.in_graph) graph.emplace(device(), vbar, model).Capture({stream});
  const auto step = [&] { graph ? graph->Replay(stream) : Steps(vbar, model, stream); };
  graph || !it.is_packed ? step() : Settle(vbar, step);
  const pager_stats before = vbar.Stats();
  step();
  const pager_stats after = vbar.Stats();
  const Bytes uploaded = after.uploaded_bytes - before.uploaded_bytes;
  const Bytes decoded = after.decoded_bytes - before.decoded_bytes;
  const Bytes overflow = model.bytes - options.budget;
  if (it.is_packed) {
    EXPECT_GT(decoded, overflow);
    EXPECT_LT(uploaded, overflow / 2);
  } else {
    EXPECT_EQ(decoded, 0U);
    EXPECT_GT(uploaded, overflow);
  }
  EXPECT_EQ(vbar.get()->vbar->bypasses_cache(), it.is_short_of_ram && it.from != From::kMemory);
  EXPECT_LE(pager.Stats().peak_device_bytes, options.budget);
  EXPECT_LE(pager.Stats().peak_host_bytes, pager.Stats().host_budget_bytes);
  pager.get()->pager.CheckInvariants();
}

}  // namespace
}  // namespace libpager::test
