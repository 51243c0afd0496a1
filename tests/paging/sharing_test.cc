// Pagers with the same model, under a real daemon. To it they are as separate as programs.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "libpager/api/handles.h"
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
    if (std::getenv("PAGER_TEST_DAEMON") == nullptr) GTEST_SKIP() << "PAGER_TEST_DAEMON is not set";
    Start({.device = GetParam()});
  }

  void TearDown() override {
    KillDaemon();
    Rig::TearDown();
  }

  void StartDaemon(Bytes pages) {
    std::string program = std::getenv("PAGER_TEST_DAEMON");
    std::string budget = "--budget=" + std::to_string(pages * page());
    std::string rules = "--config=" + folder_.Write("rules.json", "{}");
    const std::array<char*, 4> arguments{program.data(), budget.data(), rules.data(), nullptr};
    std::array<int, 2> errors{};
    ASSERT_EQ(pipe2(errors.data(), O_CLOEXEC), 0);
    daemon_errors_ = Descriptor(errors[0]);
    const Descriptor written(errors[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, written.get(), STDERR_FILENO);
    ASSERT_EQ(posix_spawn(&daemon_, program.c_str(), &actions, nullptr, arguments.data(), environ),
              0);
    posix_spawn_file_actions_destroy(&actions);
    std::array<char, 256> first_words{};
    ASSERT_GT(read(errors[0], first_words.data(), first_words.size() - 1), 0);
    ASSERT_THAT(first_words.data(), ::testing::StartsWith("pagerd: listening at"));
  }

  void KillDaemon() {
    if (daemon_ == 0) return;
    kill(daemon_, SIGKILL);
    waitpid(std::exchange(daemon_, 0), nullptr, 0);
  }

  // Steps until the daemon has granted all that it wants, and a step more.
  void WarmUp(Program& program, const TestModel& model, Bytes budget) {
    while (program.pager.Stats().budget_bytes < budget) Steps(program.vbar, model, stream());
    Steps(program.vbar, model, stream(), 2);
    CheckReads();
  }

  static void AwaitLoaded(const Program& program, Bytes bytes) {
    while (program.vbar.Stats().loaded_bytes < bytes) std::this_thread::yield();
  }

  void* stream() { return stream_ != nullptr ? stream_ : stream_ = NewStream(); }

 private:
  TempFolder folder_;
  const ScopedVariable socket_{"PAGER_SOCKET", folder_.Write("rules.json", "") + ".sock"};
  const ScopedVariable required_{"PAGER_REQUIRE_DAEMON", "1"};
  pid_t daemon_ = 0;
  Descriptor daemon_errors_;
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
  while (first->pager.Stats().budget_bytes >= model.bytes) std::this_thread::yield();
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
  EXPECT_EQ(second.vbar.Stats().loaded_bytes, model.bytes);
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
  while (shared.Stats().loaded_bytes < model.bytes) std::this_thread::yield();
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
  if (on_host()) return;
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
  for (int round = 0; round < 2; ++round) {
    step.Replay(stream());
    Steps(whole.vbar, model, stream());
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
