// Nobody can write to a file that is in use, and a write at any other time is noticed.
#include "libpager/os/file.h"
#include "tests/support/rig.h"

namespace libpager::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class ChangedFiles : public Contract {};

INSTANTIATE_TEST_SUITE_P(On, ChangedFiles, ::testing::ValuesIn(OneOfEachWayToRead()),
                         ::testing::PrintToStringParamName());

Descriptor OpenToWrite(const std::string& path) {
  return Reopen(OpenToRead(path), FileAccess::kReadAndWrite);
}

TEST_P(ChangedFiles, AWriterIsRefusedUntilTheLastVbarHasClosed) {
  const TestModel model = Layers(8, 2);
  pager::Pager pager(Options(8 * page()));
  pager::Vbar first(pager, model.model);
  pager::Vbar second(pager, model.model);
  void* stream = NewStream();
  for (pager::Vbar* vbar : {&first, &second}) {
    EXPECT_FALSE(OpenToWrite(model.path));
    EXPECT_FALSE(std::ofstream(model.path)) << "which would cut it";
    Steps(*vbar, model, stream, 2);
    CheckReads();
    vbar->Close();
  }
  EXPECT_TRUE(OpenToWrite(model.path));
}

TEST_P(ChangedFiles, AWriteBeforeTheVbarOpensIsNoticed) {
  const TestModel model = Layers(2, 1);
  WriteAt(OpenToWrite(model.path), 8, std::vector<std::byte>(4), model.path);
  // The write may fall in the tick of the clock in which the file was made.
  const auto written = std::filesystem::last_write_time(model.path);
  std::filesystem::last_write_time(model.path, written + std::chrono::seconds(2));
  pager::Pager pager(Options(4 * page()));
  EXPECT_FAILS(pager::Vbar(pager, model.model), PAGER_ERROR_FILE_CHANGED, model.path);
}

TEST_P(ChangedFiles, AFileThatIsOpenForWritingAlreadyIsCopied) {
  const TestModel model = Layers(4, 2);
  const Descriptor writer = OpenToWrite(model.path);
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  EXPECT_THAT(Logged(PAGER_LOG_WARNING), ElementsAre(HasSubstr("paged from a copy")));
  WriteAt(writer, 0, std::vector<std::byte>(model.bytes), model.path);
  Steps(vbar, model, NewStream(), 2);
  vbar.CheckFiles();
}

TEST_P(ChangedFiles, AFileThatIsRenamedOrDeletedStillGivesItsOldBytes) {
  const TestModel model = Layers(4, 2);
  pager::Pager pager(Options(4 * page()));
  pager::Vbar vbar(pager, model.model);
  void* stream = NewStream();
  std::filesystem::rename(model.path, model.path + ".old");
  model.folder.Write("model.bin", "other bytes");
  Steps(vbar, model, stream, 2);
  RemoveFile(model.path + ".old");
  Steps(vbar, model, stream, 2);
  vbar.CheckFiles();
}

}  // namespace
}  // namespace libpager::test
