#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <list>

#include "pager/pager.hpp"
#include "tests/support/backend.h"
#include "tests/support/scoped_variable.h"
#include "tests/support/temp_folder.h"
#include "tools/pagerctl/consumer.h"

namespace libpager::test {

// Tensors of distinct bytes in one file. Tensor i is weight i, and is named "w<i>".
struct TestModel {
  // `adjust` may change each declaration.
  using Adjust = std::function<void(uint32_t, pager_tensor&, const std::string& content)>;
  // Only the bits of `mask` are set in any byte.
  explicit TestModel(const std::vector<Bytes>& sizes, const Adjust& adjust = {},
                     char mask = '\xff');

  uint32_t size() const { return static_cast<uint32_t>(contents.size()); }

  TempFolder folder;
  std::string path;
  std::vector<std::string> contents;  // What each tensor should read as.
  Bytes bytes = 0;
  pager::Model model;
};

struct Reversal {
  std::function<void(void* const* addresses, void* stream)> apply;
  std::function<bool()> then = [] { return true; };  // Whether it is to succeed.
  int calls = 0;
};

// Plays the engine: it has streams, queues consumers, and checks what they read.
class Rig : public ::testing::Test {
 protected:
  static constexpr Seconds kSlow{5e-3};

  void Start(const Setting& setting);
  void Open(const std::string& device);
  // Drops all that the rig has on the device, which must be idle.
  void Stop();
  void TearDown() override;

  // The device's smallest page, which models of fewer than 256 pages get.
  Bytes page() const { return device_->info().granularity; }
  bool on_host() const { return device_->info().is_host; }
  MemoryPath path() const { return device_->info().path; }
  bool staged() const { return setting_.staged || !device_->info().registers_files; }
  bool pins_ram() const { return !setting_.staged && !on_host() && !device_->info().is_unified; }
  Device& device() { return *device_; }

  pager_options Options(Bytes budget);
  std::vector<std::string> Logged(pager_log_level lowest);
  TestModel Layers(uint32_t count, Bytes pages_each) const;

  void* NewStream();
  void DestroyStream(void* stream);
  std::shared_ptr<void> Hold(void* stream);
  void Finish(void* stream);

  // Queues a read that should see `expected`. CheckReads, or the end of the test, judges it.
  void Read(void* stream, const void* address, std::string_view expected, Seconds delay = {});
  void ExpectChecksum(void* stream, Address address, Bytes bytes, ChecksumWord expected,
                      Seconds delay = {});
  void CheckReads();
  void Write(void* stream, void* address, std::string_view content);
  // Gives unedited tensors a repeatable edit that reverses them, and checks what it is given.
  Reversal& Reverse(pager::Vbar& vbar, TestModel& model, const std::vector<uint32_t>& tensors);
  std::string CopyBack(void* stream, const void* address, Bytes bytes);

  // That the steps in between followed the plan. Without aliases, only their bytes can tell.
  void ExpectSteady(const pager_stats& before, const pager_stats& after, Bytes steps) const;

  // Pins, reads and unpins.
  void Use(pager::Vbar& vbar, const TestModel& model, uint32_t weight, void* stream,
           Seconds delay = {});
  void Steps(pager::Vbar& vbar, const TestModel& model, void* stream, int count = 1,
             Seconds delay = {});

 private:
  struct PendingRead {
    FencePtr done;
    ChecksumWord expected;
  };

  void CheckReadsLocked();

  Setting setting_;
  std::mutex log_mutex_;
  std::vector<std::pair<pager_log_level, std::string>> logged_;
  Log log_;
  std::unique_ptr<Device> device_;
  std::optional<Link> link_;
  std::optional<Consumer> consumer_;
  std::mutex mutex_;
  std::list<OwnedStream> streams_;
  std::deque<PinnedBuffer> buffers_;
  std::vector<PendingRead> reads_;
  std::deque<Reversal> reversals_;
};

// Runs in each setting under test.
class Contract : public Rig, public ::testing::WithParamInterface<Setting> {
 protected:
  void SetUp() override { Start(GetParam()); }
};

inline std::vector<Setting> OneOfEachWayToRead() {
  std::vector<Setting> settings = SettingsUnderTest();
  settings.resize(std::min<size_t>(settings.size(), 5));
  return settings;
}

// Runs on the simulated GPU.
class Simulated : public Rig {
 protected:
  void SetUp() override { Start({.device = "cuda"}); }
};

// The status that `call` throws, and its message. PAGER_OK if it does not.
std::pair<pager_status, std::string> Outcome(const std::function<void()>& call);

}  // namespace libpager::test

#define EXPECT_FAILS(statement, status, text)                        \
  EXPECT_THAT(::libpager::test::Outcome([&] { (void)(statement); }), \
              ::testing::Pair(status, ::testing::HasSubstr(text)))
