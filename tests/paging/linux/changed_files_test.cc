// Whatever is done to a file that is in use, no kernel reads a changed byte and no edit is lost.
#include <fcntl.h>

#include "libpager/os/file.h"
#include "tests/paging/linux/file_changes.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ChangedFiles : public Contract {};

INSTANTIATE_TEST_SUITE_P(On, ChangedFiles, ::testing::ValuesIn(OneOfEachWayToRead()),
                         ::testing::PrintToStringParamName());

TEST_P(ChangedFiles, AWriteFailsTheVeryNextCallAndSpoilsNoQueuedRead) {
  for (const auto& [name, change] : Writes()) {
    SCOPED_TRACE(name);
    const TestModel model = Layers(8, 2);
    pager::Pager pager(Options(6 * page()));
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    Steps(vbar, model, stream, 2);
    for (uint32_t id = 0; id < 4; ++id) Use(vbar, model, id, stream, kSlow);
    vbar.CheckFiles();
    change(model.path);
    EXPECT_FAILS(vbar.Pin(4, stream), PAGER_ERROR_FILE_CHANGED, model.path);
    EXPECT_FAILS(vbar.Pin(3, stream), PAGER_ERROR_FILE_CHANGED, model.path);
    EXPECT_FAILS(vbar.Load(), PAGER_ERROR_FILE_CHANGED, model.path);
    EXPECT_FAILS(vbar.CheckFiles(), PAGER_ERROR_FILE_CHANGED, model.path);
    EXPECT_FAILS(model.model.CheckFiles(), PAGER_ERROR_FILE_CHANGED, model.path);
    EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_FILE_CHANGED, model.path);
    CheckReads();
  }
}

TEST_P(ChangedFiles, WhatChangesNoByteStopsNothing) {
  const TestModel model = Layers(8, 2);
  pager::Pager pager(Options(6 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  for (const auto& [name, change] : HarmlessChanges(/*under_lease=*/true)) {
    SCOPED_TRACE(name);
    change(model.path);
    Steps(vbar, model, stream);
    vbar.CheckFiles();
  }
  vbar.Close();
  pager::Vbar again(pager, model.model);
  Steps(again, model, stream);
}

TEST_P(ChangedFiles, AWriterThatWritesNothingOnlyHoldsPinsUp) {
  const TestModel model = Layers(4, 2);
  pager_options options = Options(4 * page());
  options.stall_seconds = 1;
  pager::Pager pager(options);
  pager::Vbar vbar(pager, model.model);
  {
    const Descriptor writer(open(model.path.c_str(), O_RDWR));
    EXPECT_FAILS(vbar.Pin(0, NewStream()), PAGER_ERROR_BUSY, "has it open for writing");
  }
  Steps(vbar, model, NewStream());
}

TEST_P(ChangedFiles, AFileThatIsOpenForWritingAlreadyIsCopied) {
  const TestModel model = Layers(4, 2);
  const Descriptor writer(open(model.path.c_str(), O_RDWR));
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("paged from a copy")));
  WriteAt(writer, 0, std::vector<std::byte>(model.bytes), model.path);
  Steps(vbar, model, NewStream(), 2);
  vbar.CheckFiles();

  const TestModel other = Layers(1, 1);
  const Descriptor other_writer(open(other.path.c_str(), O_RDWR));
  const ScopedVariable nowhere("TMPDIR", other.path + ".absent");
  EXPECT_FAILS(pager::Vbar(pager, other.model), PAGER_ERROR_IO, "which is open for writing");
}

// The sizes put other tensors in the edited ones' pages.
TEST_P(ChangedFiles, EditedTensorsCanBeReadWhole) {
  for (const Bytes host_budget : {Bytes{0}, kMiB}) {
    TestModel model({page() + 512, 3 * page(), 512, 2 * page() + 8, 512, host_budget + 8});
    pager_options options = Options(8 * page() + 2 * host_budget);
    options.host_budget = page() < kMiB / 16 ? host_budget : 0;
    pager::Pager pager(options);
    pager::Vbar vbar(pager, model.model);
    void* stream = NewStream();
    Steps(vbar, model, stream);
    const pager_range part{.tensor = 1, .offset = page(), .bytes = 4};
    pager::Lease lease = vbar.PinRanges(std::span(&part, 1), stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<char>(1) + part.offset, "edit");
    lease.Unpin();
    model.contents[1].replace(part.offset, 4, "edit");
    lease = vbar.Pin(3, stream, PAGER_PIN_WRITE);
    Write(stream, lease.Address<void>(3), model.contents[3].replace(0, 4, "more"));
    lease.Unpin();

    std::filesystem::resize_file(model.path, 0);
    for (int round = 0; round < 2; ++round) {
      for (const uint32_t id : {1, 3}) Use(vbar, model, id, stream);
      EXPECT_FAILS(vbar.Pin(2, stream), PAGER_ERROR_FILE_CHANGED, model.path);
      vbar.Unload();
    }
    CheckReads();
    vbar.Revert();
    EXPECT_FAILS(vbar.Pin(1, stream), PAGER_ERROR_FILE_CHANGED, model.path);
  }
}

TEST_P(ChangedFiles, AFileThatIsReplacedOrDeletedStillGivesItsOldBytes) {
  const TestModel model = Layers(4, 2);
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::filesystem::rename(model.folder.Write("newer.bin", "other bytes"), model.path);
  Steps(vbar, model, stream, 2);
  std::filesystem::remove(model.path);
  Steps(vbar, model, stream, 2);
}

TEST_P(ChangedFiles, AFileThatHasChangedCanBeOpenedAnew) {
  TestModel model = Layers(1, 2);
  pager::Pager pager(Options(8 * page()));
  pager::Vbar old(pager, model.model);
  void* stream = NewStream();
  Steps(old, model, stream);
  model.folder.Write("model.bin", "12345678" + model.contents[0].replace(0, 3, "new"));
  pager::Model newer;
  newer.Add({.name = "w0", .bytes = model.bytes, .path = model.path.c_str(), .offset = 8});
  pager::Vbar vbar(pager, newer);
  Steps(vbar, model, stream);
}

}  // namespace
}  // namespace libpager::test
