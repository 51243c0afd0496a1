// The contract for where bytes come from: files, memory, callbacks, and what write leases wrote.
#include <cstring>

#include "tests/support/rig.h"

namespace libpager::test {
namespace {

namespace fs = std::filesystem;

int ReadString(void* user, uint64_t offset, void* out, uint64_t bytes) {
  std::memcpy(out, static_cast<const std::string*>(user)->data() + offset, bytes);
  return 0;
}

TEST_P(Contract, FilesMemoryAndCallbacksMixInOnePage) {
  std::byte* pinned = device().AllocatePinned(3 * page());
  {
    const TestModel model(
        {page() / 3, page() / 3, 2 * page() + 1, page() + 9, page() / 3, 2 * page()},
        [&](uint32_t id, pager_tensor& tensor, const std::string& content) {
          if (id % 4 == 0) return;
          tensor.path = nullptr;
          if (id % 4 == 1) tensor.memory = content.data();
          if (id % 4 == 2) tensor.memory = std::memcpy(pinned, content.data(), content.size());
          if (id % 4 == 3) tensor.read = ReadString;
          tensor.read_user = const_cast<std::string*>(&content);
        });
    pager::Pager pager(Options(4 * page()));
    pager::Vbar vbar(pager, model.model);
    Steps(vbar, model, NewStream(), 3, kSlow / 5);
  }
  device().FreePinned(pinned);
}

TEST_P(Contract, PinnedMemoryIsNotStaged) {
  std::byte* pinned = device().AllocatePinned(page());
  {
    const TestModel model({page()},
                          [&](uint32_t, pager_tensor& tensor, const std::string& content) {
                            tensor.path = nullptr;
                            tensor.memory = std::memcpy(pinned, content.data(), content.size());
                          });
    pager::Pager pager(Options(page()));
    pager::Vbar vbar(pager, model.model);
    Steps(vbar, model, NewStream());
    EXPECT_EQ(pager.Stats().staged_bytes, on_host() ? page() : 0);
  }
  device().FreePinned(pinned);
}

TEST_P(Contract, TailsReadAsZeroAndAddressesAreAligned) {
  const TestModel model({page() - 100, 5, page(), 77},
                        [](uint32_t id, pager_tensor& tensor, auto&) {
                          tensor.tail_padding = 300;
                          tensor.alignment = id == 3 ? 4096 : 0;
                        });
  pager::Pager pager(Options(2 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (uint32_t use = 0; use < 3 * model.size(); ++use) {
    const uint32_t id = use % model.size();
    const pager::Lease lease = vbar.Pin(id, stream);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(lease.Address(id)) % (id == 3 ? 4096 : 512), 0U);
    Read(stream, lease.Address(id), model.contents[id] + std::string(300, '\0'));
  }
}

TEST_P(Contract, ATableIsReadInPlaceWhereRamCanBePinned) {
  const TestModel model({4 * page(), 2 * page(), 2 * page()},
                        [](uint32_t id, pager_tensor& tensor, auto&) {
                          tensor.flags = id == 0 ? PAGER_TENSOR_TABLE : 0;
                        });
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (int step = 0; step < 3; ++step) {
    pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
    Read(stream, rows.Address(0), model.contents[0], kSlow);
    rows.Unpin();
    for (const uint32_t id : {1, 2}) Use(vbar, model, id, stream);
  }
  const pager_stats stats = pager.Stats();
  EXPECT_EQ(stats.uploaded_bytes == 4 * page(), pins_ram());
  EXPECT_EQ(stats.staged_bytes == 0, !staged());

  pager::Lease write = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  Write(stream, write.Address<void>(0), "new row");
  write.Unpin();
  for (const uint32_t id : {1, 2}) Use(vbar, model, id, stream);
  const pager::Lease rows = vbar.Pin(0, stream, PAGER_PIN_ROWS);
  Read(stream, rows.Address(0), "new row");
}

TEST_P(Contract, WhatIsWrittenSurvivesEvictionAndTheFileIsUntouched) {
  TestModel model({page() + 3, 2 * page(), page() / 2, 2 * page()});
  const auto modified = fs::last_write_time(model.path);
  pager::Pager pager(Options(3 * page()));
  pager::Vbar vbar(pager, model.model);
  const std::array streams{NewStream(), NewStream(), NewStream()};
  const std::string original = model.contents[1];
  for (const char letter : {'a', 'b', 'c'}) {
    Use(vbar, model, 1, streams[0], kSlow);  // The write must wait for this,
    const pager_range range{1, page() - 10 * Bytes(letter), 1500};
    pager::Lease lease = letter == 'b' ? vbar.Pin(1, streams[1], PAGER_PIN_WRITE)
                                       : vbar.PinRanges({&range, 1}, streams[1], PAGER_PIN_WRITE);
    Read(streams[1], nullptr, "", kSlow);
    Write(streams[1], lease.Address<char>(1) + range.offset, std::string(range.bytes, letter));
    model.contents[1].replace(range.offset, range.bytes, range.bytes, letter);
    lease.Unpin();
    Use(vbar, model, 1, streams[2]);  // and this for the write.
    if (letter == 'c') vbar.Unload();
    Steps(vbar, model, streams[2], 2);
  }
  EXPECT_GE(pager.Stats().overlay_bytes, 1500U);
  EXPECT_EQ(fs::last_write_time(model.path), modified);
  pager::Vbar fresh(pager, model.model);
  model.contents[1] = original;
  Steps(fresh, model, streams[0]);
}

TEST_P(Contract, AWriteIsNotLostToAnEvictionRightBehindIt) {
  TestModel model = Layers(2, 1);
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  void* writer = NewStream();
  pager::Lease lease = vbar.Pin(0, writer, PAGER_PIN_WRITE);
  Read(writer, nullptr, "", kSlow);
  Write(writer, lease.Address<void>(0), model.contents[0] = std::string(page(), 'x'));
  lease.Unpin();
  for (const uint32_t id : {1, 0}) Use(vbar, model, id, NewStream());
}

TEST_P(Contract, RevertBringsBackTheSourcesBytes) {
  const TestModel model({page() + 8, 3 * page(), 100, 2 * page()});
  for (const Bytes budget : {4 * page(), 16 * page()}) {
    pager::Pager pager(Options(budget));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    for (const uint32_t id : {1, 2}) {
      const pager::Lease lease = vbar.Pin(id, stream, PAGER_PIN_WRITE);
      Read(stream, lease.Address(id), model.contents[id], kSlow);
      Write(stream, lease.Address<void>(id), "edited");
      EXPECT_FAILS(vbar.Revert(), PAGER_ERROR_BUSY, "lease");
    }
    vbar.Revert();
    EXPECT_EQ(vbar.Stats().overlay_bytes, 0U);
    Steps(vbar, model, NewStream(), 2);
  }
}

TEST_P(Contract, RevertingSomeTensorsLeavesTheirNeighboursEdited) {
  TestModel model({page() + 8, 100, 200, 2 * page()});
  pager::Pager pager(Options(3 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (const uint32_t id : {0, 1, 2}) {
    const pager::Lease lease = vbar.Pin(id, stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<void>(id), "edited");
  }
  model.contents[1].replace(0, 6, "edited");
  EXPECT_FAILS(vbar.Revert(std::array{1U, 4U}), PAGER_ERROR_INVALID_ARGUMENT, "no tensor 4");
  vbar.Revert(std::array{2U, 0U, 3U, 2U});
  EXPECT_EQ(vbar.Stats().overlay_bytes, 100U);
  Steps(vbar, model, NewStream(), 2);
}

TEST_P(Contract, AWriteLeaseIsExclusiveForItsWeightAlone) {
  const TestModel model({page() / 2, page() / 4});
  pager::Pager pager(Options(page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  pager::Lease lease = vbar.Pin(0, stream);
  EXPECT_FAILS(vbar.Pin(0, stream, PAGER_PIN_WRITE), PAGER_ERROR_BUSY, "'w0'");
  lease.Unpin();
  lease = vbar.Pin(0, stream, PAGER_PIN_WRITE);
  EXPECT_FAILS(vbar.Pin(std::array{1U, 0U}, stream), PAGER_ERROR_BUSY, "'w0'");
  Use(vbar, model, 1, NewStream());
}

}  // namespace
}  // namespace libpager::test
