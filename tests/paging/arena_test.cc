// The plain memory path: whole weights, cut out of chunks.
#include <future>
#include <numeric>
#include <random>
#include <set>

#include "tests/paging/machines.h"

namespace libpager::test {
namespace {

class Plain : public Machines {
 protected:
  void SetUp() override { Start({.device = "cuda", .profile = "vgpu"}); }

  TestModel OfPages(const std::vector<Bytes>& pages) {
    std::vector<Bytes> sizes;
    sizes.reserve(pages.size());
    for (const Bytes count : pages) sizes.push_back(count * page() - 7);
    return TestModel(sizes);
  }

  static std::vector<Bytes> Blocks(int count, std::initializer_list<Bytes> block) {
    std::vector<Bytes> pages;
    while (count-- > 0) pages.insert(pages.end(), block);
    return pages;
  }

  void UseTogether(pager::Vbar& vbar, const TestModel& model, std::span<const uint32_t> ids,
                   void* stream) {
    const pager::Lease lease = vbar.Pin(ids, stream);
    for (const uint32_t id : ids) Read(stream, lease.Address(id), model.contents[id]);
  }
};

TEST_F(Plain, AnySetThatFitsIsPinnedWhileUnrelatedWorkNeverEnds) {
  const std::vector<Bytes> pages{1, 7, 3, 11, 2, 5, 9, 1, 4, 6, 13, 2};
  const TestModel model = OfPages(pages);
  pager::Pager pager(Options(17 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto held = Hold(NewStream());
  std::minstd_rand random;
  for (int round = 0; round < 400; ++round) {
    std::set<uint32_t> ids;
    Bytes room = 17;
    for (int tries = round % 8; tries >= 0; --tries) {
      const uint32_t id = random() % pages.size();
      if (pages[id] <= room && ids.insert(id).second) room -= pages[id];
    }
    UseTogether(vbar, model, std::vector(ids.begin(), ids.end()), stream);
  }
  EXPECT_EQ(sim::Calls("cuMemAlloc"), 1U);
  EXPECT_EQ(sim::PeakDeviceBytes(), 17 * page());
}

TEST_F(Plain, ASmallWeightDoesNotKeepAWholeSlotFromOthers) {
  const TestModel model = OfPages({1, 8, 7});
  pager::Pager pager(Options(8 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const pager::Lease small = vbar.Pin(0, stream);
  Use(vbar, model, 2, stream);
  Read(stream, small.Address(0), model.contents[0]);
}

TEST_F(Plain, WhatIsCutOffASlotWaitsForTheWeightThatWasThere) {
  const TestModel model = OfPages({8, 1, 7});
  pager::Pager pager(Options(8 * page()));
  pager::Vbar vbar(pager, model.model);
  const std::array streams{NewStream(), NewStream(), NewStream()};
  Steps(vbar, model, streams[0]);
  std::optional<pager::Lease> rest;
  std::future<void> pinning;
  auto held = Hold(streams[0]);
  Use(vbar, model, 0, streams[0]);
  const pager::Lease small = vbar.Pin(1, streams[1]);  // Its copy is queued behind that read.
  const uint64_t waits = pager.Stats().host_waits;
  pinning = std::async(std::launch::async, [&] { rest = vbar.Pin(2, streams[2]); });
  while (pager.Stats().host_waits == waits &&
         pinning.wait_for(Seconds(0)) != std::future_status::ready) {
    std::this_thread::yield();
  }
  held.reset();
  pinning.get();
  Read(streams[2], rest->Address(2), model.contents[2]);
}

TEST_F(Plain, ALeaseInTheMiddleMakesAWideWeightBusyUntilItEnds) {
  const TestModel model = OfPages({2, 2, 1, 6});
  pager::Pager pager(Options(8 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto whole = [&](uint32_t id) {
    return vbar.PinRanges(std::array{pager_range{id, 0, 1}}, stream);
  };
  std::array around{whole(0), whole(1)};
  pager::Lease middle = whole(2);
  for (pager::Lease& lease : around) lease.Unpin();
  EXPECT_FAILS(whole(3), PAGER_ERROR_BUSY, "in one piece");
  Read(stream, middle.Address(2), model.contents[2]);
  middle.Unpin();
  Use(vbar, model, 3, stream);
}

TEST_F(Plain, ARangeThatFailsToArriveLeavesTheRangesOfOtherLeases) {
  const TestModel model = OfPages({8, 8});
  pager::Pager pager(Options(8 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  const auto pin = [&](Bytes offset) {
    pager::Lease lease = vbar.PinRanges(std::array{pager_range{0, offset, 100}}, stream);
    Read(stream, lease.Address<const char>(0) + offset, model.contents[0].substr(offset, 100));
    return lease;
  };
  const pager::Lease first = pin(0);
  sim::InjectFault({.name = "cuMemcpyHtoDAsync", .nth = 1});
  EXPECT_FAILS(pin(5 * page()), PAGER_ERROR_DEVICE, "cuMemcpyHtoDAsync");
  sim::ClearFault();
  EXPECT_EQ(pin(5 * page()).Address(0), first.Address(0));
  EXPECT_EQ(vbar.Stats().loaded_bytes, 2 * page());
  Read(stream, first.Address(0), model.contents[0].substr(0, 100));
}

TEST_F(Plain, AStepIsSteadyAgainAfterANewOrderAndANewBudget) {
  const TestModel model = OfPages(Blocks(8, {1, 4, 2, 2, 4, 14, 14, 14}));
  pager::Pager pager(Options(model.bytes / 2));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (const uint32_t stride : {1, 5, 27}) {
    if (stride == 27) pager.SetBudget(model.bytes * 3 / 4);
    const auto steps = [&](uint32_t count) {
      for (uint32_t use = 0; use < 64 * count; ++use) Use(vbar, model, use * stride % 64, stream);
      return pager.Stats();
    };
    const pager_stats before = steps(7);
    const pager_stats after = steps(1);
    SCOPED_TRACE(stride);
    ExpectSteady(before, after, 1);
  }
  EXPECT_EQ(sim::DeviceWideWaits(), 0U);
}

TEST_F(Plain, ALowerBudgetFreesSomeChunksAndKeepsTheRest) {
  const TestModel model = OfPages(Blocks(24, {1, 4, 2, 2, 4, 14, 14, 14}));
  pager::Pager pager(Options(model.bytes * 3 / 4));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  const uint64_t chunks = sim::Calls("cuMemAlloc");
  const Bytes before = sim::DeviceBytes();
  pager.SetBudget(before * 9 / 10);
  EXPECT_LE(sim::DeviceBytes(), before * 9 / 10);
  EXPECT_GE(sim::DeviceBytes(), before * 8 / 10);
  EXPECT_LT(sim::Calls("cuMemFree"), chunks - 1);
}

TEST_F(Plain, ABudgetThatRisesInSmallStepsNeverReloadsTheModel) {
  const TestModel model = OfPages(Blocks(16, {1, 4, 1, 1, 4, 14, 14, 14}));
  pager::Pager pager(Options(400 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  Steps(vbar, model, stream, 2);
  for (const Bytes pages : {420, 440, 450, 500, 520, 530, 600, 620}) {
    const pager_stats before = vbar.Stats();
    pager.SetBudget(pages * page());
    Steps(vbar, model, stream);
    EXPECT_LT(vbar.Stats().uploaded_bytes - before.uploaded_bytes,
              model.bytes - before.resident_bytes / 2)
        << pages;
  }
}

TEST_F(Plain, ModelsOfOtherShapesSettleInEachOthersChunksWithNoFree) {
  const std::array models{OfPages(Blocks(24, {1, 4, 2, 2, 4, 14, 14, 14})),
                          OfPages(Blocks(24, {23, 9, 17})), OfPages(Blocks(100, {11}))};
  pager::Pager pager(Options(700 * page()));
  std::vector<pager::Vbar> vbars;
  vbars.reserve(models.size());
  for (const TestModel& model : models) vbars.emplace_back(pager, model.model);
  void* stream = NewStream();
  const auto held = Hold(NewStream());
  for (const size_t next : {0, 1, 2, 0, 2, 1}) {
    SCOPED_TRACE(next);
    Steps(vbars[next], models[next], stream, 4);
    const pager_stats before = vbars[next].Stats();
    Steps(vbars[next], models[next], stream);
    ExpectSteady(before, vbars[next].Stats(), 1);
    EXPECT_GT(before.resident_bytes + before.ring_bytes, 640 * page());
  }
}

TEST_F(Plain, ALeaseThatIsWiderThanAnyChunkGetsOneOfItsOwn) {
  const TestModel model = OfPages(Blocks(40, {7}));
  pager::Pager pager(Options(140 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (const uint64_t id : {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11})
    vbar.PinRanges(std::array{pager_range{id, 0, 1}}, stream).Unpin();
  EXPECT_GT(sim::Calls("cuMemAlloc"), 1U);
  std::vector<uint32_t> ids(20);
  std::iota(ids.begin(), ids.end(), 20);
  {
    const auto held = Hold(NewStream());  // This many fit the chunks as they are.
    UseTogether(vbar, model, std::span(ids).first(16), stream);
  }
  UseTogether(vbar, model, ids, stream);
  EXPECT_EQ(sim::PeakDeviceBytes(), 140 * page());
}

TEST_F(Plain, ModelsThatAllFitTakeOnlyTheirSizeAndKeepTheirPlaces) {
  const TestModel first = OfPages({3, 5});
  const TestModel second = OfPages({7, 2});
  pager::Pager pager(Options(100 * page()));
  pager::Vbar vbar(pager, first.model);
  void* stream = NewStream();
  Steps(vbar, first, stream);
  {
    const pager::Lease held = vbar.Pin(0, stream);
    pager::Vbar other(pager, second.model);
    Steps(other, second, stream);
    EXPECT_EQ(sim::DeviceBytes(), 17 * page());
    other.Close();
    EXPECT_EQ(sim::DeviceBytes(), 8 * page());
  }
  pager.SetBudget(50 * page());
  Steps(vbar, first, stream);
  EXPECT_EQ(vbar.Stats().uploaded_bytes, first.bytes);
}

TEST_F(Plain, ABudgetRaisedUnderALeaseCanBeUsedAtOnce) {
  const TestModel model = OfPages({4, 4, 4, 9});
  pager::Pager pager(Options(9 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease held = vbar.Pin(0, stream);
  pager.SetBudget(18 * page());
  UseTogether(vbar, model, std::array{1U, 3U}, stream);
  held.Unpin();
  pager.SetBudget(17 * page());
  UseTogether(vbar, model, std::array{0U, 1U, 3U}, stream);
}

TEST_F(Plain, AModelThatComesBackUnderALeaseFindsRoomForTheDriversTables) {
  const TestModel model = OfPages(std::vector<Bytes>(64, 16));
  pager::Pager pager(Options(200 * page()));
  pager::Vbar staying(pager, model.model);
  const TestModel other = OfPages(std::vector<Bytes>(64, 16));
  pager::Vbar(pager, other.model).Close();
  const pager::Lease held = staying.Pin(0, NewStream());
  const pager::Vbar back(pager, other.model);
  EXPECT_LE(pager.Stats().device_bytes, 200 * page());
}

TEST_F(Plain, UnloadingOneModelGivesItsPartBack) {
  const TestModel model = OfPages({4, 4});
  pager::Pager pager(Options(100 * page()));
  pager::Vbar first(pager, model.model);
  pager::Vbar second(pager, model.model);
  void* stream = NewStream();
  for (pager::Vbar* vbar : {&first, &second}) Steps(*vbar, model, stream, 1, kSlow);
  first.Unload();
  Steps(second, model, stream);
  EXPECT_EQ(sim::DeviceBytes(), 8 * page());
  Steps(first, model, stream);
  EXPECT_EQ(sim::DeviceBytes(), 16 * page());
}

}  // namespace
}  // namespace libpager::test
