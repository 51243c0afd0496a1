// Pagers with the same model, under a real daemon. To it they are as separate as programs.
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <future>
#include <random>
#include <thread>

#include "libpager/api/handles.h"
#include "libpager/os/clock.h"
#include "tests/paging/linux/daemon.h"
#include "tests/support/captured_step.h"

namespace libpager::test {
namespace {

class SharedFrames : public Rig, public ::testing::WithParamInterface<const char*> {
 protected:
  struct Program {
    Program(const pager_options& options, const TestModel& model)
        : pager(options), vbar(pager, model.model) {}

    pager::Pager pager;
    pager::Vbar vbar;
  };

  void SetUp() override {
    if (!TestDaemon::IsBuilt()) GTEST_SKIP() << "PAGER_TEST_DAEMON is not set";
    Start({.device = GetParam()});
  }

  void TearDown() override {
    KillDaemon();
    Rig::TearDown();
  }

  void StartDaemon(Bytes pages) { daemon_.Start(pages * page()); }
  void KillDaemon() { daemon_.Kill(); }

  // Steps until the daemon has granted all that it wants, and a step more.
  void WarmUp(Program& program, const TestModel& model, Bytes budget) {
    while (program.pager.Stats().budget_bytes < budget) Steps(program.vbar, model, stream());
    Steps(program.vbar, model, stream(), 2);
    CheckReads();
  }

  static void Await(const std::function<bool()>& holds) {
    for (const auto deadline = Clock::now() + Seconds(30); !holds(); std::this_thread::yield())
      ASSERT_LT(Clock::now(), deadline) << "it never came about";
  }

  static void AwaitLoaded(const Program& program, Bytes bytes) {
    Await([&] { return program.vbar.Stats().loaded_bytes >= bytes; });
  }

  // For a test that ends its process.
  void LeaveNothingBehind(const TestModel& model) {
    KillDaemon();
    for (const TempFolder* folder : {&daemon_.folder(), &model.folder})
      std::filesystem::remove_all(folder->path());
    const rlimit none{};
    setrlimit(RLIMIT_CORE, &none);
  }

  void* stream() { return stream_ != nullptr ? stream_ : stream_ = NewStream(); }

 private:
  TestDaemon daemon_;
  void* stream_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(On, SharedFrames, ::testing::Values("host", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(SharedFrames, TheSecondUploadsNothingAndKeepsItsBytesWhateverTheFirstDoes) {
  StartDaemon(100);
  const TestModel model = Layers(12, 2);
  const TestModel other = Layers(12, 2);
  std::optional<Program> first(std::in_place, Options(model.bytes), model);
  WarmUp(*first, model, model.bytes);
  first->vbar.Unload();
  // Its grant falls, and comes back. The last uploads and reads are then still on their way.
  Await([&] { return first->pager.Stats().budget_bytes < model.bytes; });
  while (first->vbar.Stats().loaded_bytes < model.bytes)
    Steps(first->vbar, model, stream(), 1, kSlow);
  Program second(Options(model.bytes), model);
  AwaitLoaded(second, model.bytes);
  Steps(second.vbar, model, stream());
  {
    pager::Vbar replacement(first->pager, other.model);
    Steps(replacement, other, stream(), 3);
    EXPECT_LE(first->pager.Stats().peak_device_bytes, model.bytes);
  }
  Steps(second.vbar, model, stream());
  first.reset();
  Steps(second.vbar, model, stream());
  EXPECT_EQ(second.pager.Stats().uploaded_bytes, 0U);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ::testing::IsEmpty());
}

// As a language model is: its embedding is read by rows, outside the plan, and its head is
// outsized.
TEST_P(SharedFrames, ATableThatIsResidentIsSharedWithTheRest) {
  if (!on_host() && page() > kMiB) GTEST_SKIP() << "the model would be too large";
  StartDaemon(10240);
  std::vector<Bytes> sizes(210, 32 * page());
  sizes.front() = sizes.back() = 504 * page();
  const TestModel model(sizes, [](uint32_t id, pager_tensor& tensor, const std::string&) {
    tensor.flags = id == 0 ? PAGER_TENSOR_TABLE : 0;
  });
  const auto step = [&](Program& program) {
    program.vbar.Pin(0, stream(), PAGER_PIN_ROWS).Unpin();
    for (uint32_t id = 1; id < model.size(); ++id) program.vbar.Pin(id, stream()).Unpin();
    Finish(stream());
  };
  Program first(Options(model.bytes * 11 / 10), model);
  while (first.vbar.Stats().loaded_bytes < model.bytes) step(first);
  step(first);
  Program second(Options(model.bytes * 11 / 10), model);
  AwaitLoaded(second, model.bytes);
  for (int steps = 0; steps < 3; ++steps) step(second);
  EXPECT_EQ(second.vbar.Stats().uploaded_bytes, 0U);
}

TEST_P(SharedFrames, AModelThatIsOnlyOpenedTakesNothingFromOthers) {
  StartDaemon(32);
  const TestModel model = Layers(12, 2);
  const TestModel unused = Layers(12, 2);
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  Program second(Options(model.bytes), unused);
  pager::Vbar shared(second.pager, model.model);
  Await([&] { return shared.Stats().loaded_bytes == model.bytes; });
  EXPECT_EQ(first.vbar.Stats().loaded_bytes, model.bytes);
}

TEST_P(SharedFrames, InASmallBudgetTheSecondUploadsOnlyWhatStreams) {
  StartDaemon(200);
  const TestModel model = Layers(32, 2);
  Program first(Options(model.bytes / 2), model);
  WarmUp(first, model, model.bytes / 2);
  Program second(Options(model.bytes / 2), model);
  const pager_stats planned = first.vbar.Stats();
  AwaitLoaded(second, planned.resident_bytes);
  WarmUp(second, model, model.bytes / 2);
  const pager_stats before = second.vbar.Stats();
  Steps(second.vbar, model, stream(), 4);
  ExpectSteady(before, second.vbar.Stats(), 4);
  EXPECT_EQ(before.streamed_bytes_per_step, planned.streamed_bytes_per_step);
  EXPECT_LE(second.pager.Stats().peak_device_bytes, model.bytes / 2);
}

TEST_P(SharedFrames, AnOfferIsRefusedWhileAKernelReadsTheProgramsOwnCopy) {
  StartDaemon(100);
  const TestModel model = Layers(1, 1);
  const TestModel later = Layers(2, 1);
  Program first(Options(10 * page()), model);
  pager::Vbar first_later(first.pager, later.model);
  // A page that is pinned is not given.
  pager::Lease kept = first.vbar.Pin(0, PAGER_NO_STREAM);
  while (first_later.Stats().loaded_bytes < later.bytes) Steps(first_later, later, stream());
  pager::Lease kept_later = first_later.Pin(0, PAGER_NO_STREAM);
  Program second(Options(10 * page()), model);
  pager::Vbar second_later(second.pager, later.model);
  const auto await_later = [&](Bytes bytes) {
    Await([&] { return second_later.Stats().loaded_bytes == bytes; });
  };
  await_later(page());  // So it has asked for the rest.

  void* slow = NewStream();
  auto held = Hold(slow);
  Use(second.vbar, model, 0, slow);
  kept.Unpin();
  kept_later.Unpin();
  await_later(later.bytes);  // Offers come in order.
  held.reset();
  CheckReads();
  EXPECT_EQ(second.vbar.Stats().uploaded_bytes, page());
}

TEST_P(SharedFrames, AWriteMakesAPrivateCopy) {
  StartDaemon(100);
  const TestModel model(std::vector(8, page() * 3 / 2));
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  Program second(Options(model.bytes), model);
  AwaitLoaded(second, model.bytes);
  {
    const pager::Lease neighbour = first.vbar.Pin(3, stream());
    EXPECT_FAILS(first.vbar.Pin(2, stream(), PAGER_PIN_WRITE), PAGER_ERROR_BUSY,
                 "other programs share");
  }
  for (auto [writer, reader] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    const std::string edited = "edited" + model.contents[2].substr(6);
    pager::Lease lease = writer->vbar.Pin(2, stream(), PAGER_PIN_WRITE);
    Write(stream(), lease.Address<void>(2), "edited");
    lease.Unpin();
    Steps(reader->vbar, model, stream());
    reader->vbar.Unload();  // So that it is offered whatever the writer gives.
    Steps(reader->vbar, model, stream(), 2);
    Read(stream(), writer->vbar.Pin(2, stream()).Address(2), edited);
    Use(writer->vbar, model, 3, stream());
    writer->vbar.Revert();
    Steps(writer->vbar, model, stream());
  }
}

TEST_P(SharedFrames, ARepeatableEditIsPrivate) {
  StartDaemon(100);
  TestModel model(std::vector(8, page() * 3 / 2));
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  Program second(Options(model.bytes), model);
  AwaitLoaded(second, model.bytes);
  for (auto [editor, reader] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    Reverse(editor->vbar, model, {2});
    Steps(editor->vbar, model, stream(), 2);
    std::ranges::reverse(model.contents[2]);
    Steps(reader->vbar, model, stream());
    reader->vbar.Unload();  // So that it is offered whatever the editor gives.
    Steps(reader->vbar, model, stream(), 2);
    editor->vbar.Revert();
    Steps(editor->vbar, model, stream());
  }
}

TEST_P(SharedFrames, NothingOfAnEarlierModelShowsBetweenTheTensors) {
  StartDaemon(100);
  const TestModel secret = Layers(4, 1);
  const TestModel model({page(), page(), page(), 100});
  pager::Pager first(Options(secret.bytes));
  pager::Vbar earlier(first, secret.model);
  pager::Vbar later(first, model.model);
  while (earlier.Stats().loaded_bytes < secret.bytes) Steps(earlier, secret, stream());
  while (later.Stats().loaded_bytes < model.bytes) Steps(later, model, stream());
  CheckReads();
  Program second(Options(secret.bytes), model);
  AwaitLoaded(second, model.bytes);
  Read(stream(), second.vbar.Pin(3, stream()).Address(3),
       model.contents[3] + std::string(page() - 100, '\0'));
  EXPECT_EQ(second.vbar.Stats().uploaded_bytes, 0U);
}

TEST_P(SharedFrames, AStrayWriteBeforeSharingStaysWithItsWriterWhereverItIsInThePage) {
  StartDaemon(100);
  const TestModel model = Layers(8, 1);
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  for (const auto& [weight, offset] : {std::pair(1U, Bytes{0}), std::pair(6U, page() - 1)}) {
    const pager::Lease lease = first.vbar.Pin(weight, stream());
    Write(stream(), lease.Address<char>(weight) + offset,
          std::string(1, static_cast<char>(~model.contents[weight][offset])));
  }
  Program second(Options(model.bytes), model);
  Await([&] { return second.vbar.Stats().loaded_bytes == 6 * page(); });  // The sound ones.
  Steps(second.vbar, model, stream(), 3);
  second.pager.get()->pager.CheckInvariants();
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ::testing::IsEmpty());
}

TEST_P(SharedFrames, APinThatComesDuringTheComparisonWaitsForItsResult) {
  StartDaemon(100);
  const TestModel model = Layers(4, 1);
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  {
    const pager::Lease lease = first.vbar.Pin(0, stream());
    Write(stream(), lease.Address<void>(0), "a stray write");
  }
  Finish(stream());
  // The log holds the comparison up, just before it ends.
  std::promise<void> go_on;
  std::future<void> may_go_on = go_on.get_future();
  pager_options options = Options(model.bytes);
  options.log_user = &may_go_on;
  options.log = [](void* user, pager_log_level, const char* message) {
    if (std::strstr(message, "differs from the file") != nullptr)
      static_cast<std::future<void>*>(user)->wait();
  };
  Program second(options, model);
  auto pin = std::async(std::launch::async, [&] { return second.vbar.Pin(0, stream()); });
  // It is refused once the pin has been admitted.
  Await([&] { return Outcome([&] { second.vbar.Revert(); }).first == PAGER_ERROR_BUSY; });
  go_on.set_value();
  const pager::Lease lease = pin.get();
  Read(stream(), lease.Address(0), model.contents[0]);
  EXPECT_EQ(second.vbar.Stats().uploaded_bytes, page());
}

// Such a write ends the process or its context, so all of this runs in another process.
TEST_P(SharedFrames, NeitherGiverNorTakerCanWriteToThem) {
  const auto write = [&](bool as_giver) {
    StartDaemon(100);
    const TestModel model = Layers(4, 1);
    Program giver(Options(model.bytes), model);
    WarmUp(giver, model, model.bytes);
    Program taker(Options(model.bytes), model);
    AwaitLoaded(taker, model.bytes);
    const pager::Lease lease = (as_giver ? giver : taker).vbar.Pin(0, stream());
    Finish(stream());
    LeaveNothingBehind(model);
    std::fputs("writing\n", stderr);
    const std::string stray = "a stray write";
    std::string found;
    Outcome([&] {
      Write(stream(), lease.Address<void>(0), stray);
      found = CopyBack(stream(), lease.Address<void>(0), stray.size());
    });
    _exit(found == stray ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(write(/*as_giver=*/true), "writing");
  EXPECT_DEATH(write(/*as_giver=*/false), "writing");
}

TEST_P(SharedFrames, AFileThatWasRewrittenWithItsDateKeptIsAnotherModel) {
  StartDaemon(100);
  const TestModel model = Layers(4, 1);
  Program first(Options(model.bytes), model);
  WarmUp(first, model, model.bytes);
  const auto date = std::filesystem::last_write_time(model.path);
  const FileStamp before = File(model.path).stamp();
  while (File(model.path).stamp() == before) {  // The kernel's clock is coarse.
    std::fstream(model.path, std::ios::in | std::ios::out).seekp(8) << "new";
    std::filesystem::last_write_time(model.path, date);
  }
  const TestModel reopened(std::vector(4, page()),
                           [&](uint32_t, pager_tensor& tensor, const std::string&) {
                             tensor.path = model.path.c_str();
                           });
  Program second(Options(model.bytes), reopened);
  Read(stream(), second.vbar.Pin(0, stream()).Address(0), "new" + model.contents[0].substr(3));
}

TEST_P(SharedFrames, AGraphNeverCopiesIntoThem) {
  if (on_host()) GTEST_SKIP() << "the host has no graphs";
  StartDaemon(200);
  const TestModel model = Layers(16, 2);
  Program streaming(Options(model.bytes / 2), model);
  WarmUp(streaming, model, model.bytes / 2);
  Program whole(Options(model.bytes), model);
  WarmUp(whole, model, model.bytes);
  CapturedStep step(device(), streaming.vbar, model);
  step.Capture({stream()});
  step.Replay(stream());
  // The pages that the graph streams now stay, and so come to be shared.
  streaming.pager.SetBudget(model.bytes);
  WarmUp(streaming, model, model.bytes);
  Program third(Options(model.bytes), model);  // It opens once the others have given all.
  AwaitLoaded(third, model.bytes);
  for (int round = 0; round < 2; ++round) {
    step.Replay(stream());
    Steps(whole.vbar, model, stream());
    Steps(third.vbar, model, stream());
  }
}

TEST_P(SharedFrames, PagersThatFightOverASmallPoolAndOutliveTheDaemonReadRightBytes) {
  constexpr Bytes kPool = 30;
  StartDaemon(kPool);
  const std::array models{TestModel(std::vector(16, page() * 3 / 2)), Layers(10, 2)};
  std::atomic<int> rounds = 0;
  std::atomic<bool> is_over = false;
  const auto play = [&](uint32_t seed) {
    std::mt19937 random(seed);
    void* const own = NewStream();
    pager::Pager pager(Options(20 * page()));
    std::array<std::optional<pager::Vbar>, 2> vbars;
    for (size_t next = 0; next < 2; ++next) vbars[next].emplace(pager, models[next].model);
    for (; !is_over; ++rounds) {
      const size_t chosen = random() % 4 / 3;
      pager::Vbar& vbar = *vbars[chosen];
      Steps(vbar, models[chosen], own, 2);
      const auto whim = random() % 8;
      if (whim == 0) vbar.Unload();
      if (whim == 1) pager.SetBudget((6 + random() % 20) * page());
      if (whim == 2) vbars[chosen].emplace(pager, models[chosen].model);
      if (whim == 3) {
        Write(own, vbar.Pin(5, own, PAGER_PIN_WRITE).Address<void>(5), "scribble");
        vbar.Revert();
      }
      pager.get()->pager.CheckInvariants();
    }
  };
  std::vector<std::jthread> players;
  players.reserve(3);
  for (uint32_t seed = 0; seed < 3; ++seed) players.emplace_back(play, seed);
  while (rounds < 150) std::this_thread::sleep_for(kSlow);
  KillDaemon();
  StartDaemon(kPool);
  for (const int end = rounds + 150; rounds < end;) std::this_thread::sleep_for(kSlow);
  is_over = true;
}

}  // namespace
}  // namespace libpager::test
