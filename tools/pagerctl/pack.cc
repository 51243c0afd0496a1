#include "tools/pagerctl/pack.h"

#include "libpager/base/error.h"
#include "libpager/os/clock.h"
#include "libpager/pack/cache_folder.h"
#include "libpager/pack/cache_writer.h"
#include "tools/pagerctl/output.h"
#include "tools/pagerctl/progress.h"

namespace libpager {
namespace {

Packing PackWithProgress(const Manifest& manifest) {
  const Progress progress;
  return WriteCaches(manifest, [&](Bytes done) {
    progress.Show(Format("packed {} of {}", FormatSize(done), FormatSize(manifest.bytes())));
  });
}

std::string Describe(PackedSize size) {
  return Format("{} of {} ({:.3f})", FormatSize(size.packed), FormatSize(size.raw),
                static_cast<double>(size.packed) / static_cast<double>(size.raw));
}

}  // namespace

void Pack(const std::string& path, bool as_json) {
  const auto start = Clock::now();
  const Manifest manifest = DescribeAndWarn(path).manifest;
  if (manifest.bytes() == 0)
    Fail(PAGER_ERROR_BAD_FILE, "{} has no weights to pack", Printable(path));
  std::vector<std::string> removed;
  for (const ListedCache& orphan : PruneCaches()) removed.push_back(orphan.path);
  const Packing packing = PackWithProgress(manifest);
  const Seconds time = Clock::now() - start;

  PackedSize all{manifest.bytes(), manifest.bytes()};
  OutputJson dtypes = OutputJson::object();
  for (const auto& [dtype, size] : packing.by_dtype) {
    all.packed -= size.raw - size.packed;
    dtypes[dtype] = {{"model_bytes", size.raw}, {"packed_bytes", size.packed}};
  }
  if (as_json) {
    return Print({{"model_bytes", all.raw},
                  {"packed_bytes", all.packed},
                  {"dtypes", dtypes},
                  {"cache_files", packing.files},
                  {"cache_bytes", packing.file_bytes},
                  {"removed_files", removed},
                  {"seconds", time.count()}});
  }
  PrintRow("packed", Format("{}, in {}", Describe(all), FormatDuration(time)));
  for (const auto& [dtype, size] : packing.by_dtype)
    PrintRow("", Format("{}: {}", Printable(dtype), Describe(size)));
  for (const std::string& file : packing.files) PrintRow("cache", Printable(file));
  if (packing.files.empty()) PrintRow("cache", "none, since it would save nothing");
  for (const std::string& file : removed)
    PrintRow("removed", Format("{}, whose model is gone", Printable(file)));
}

}  // namespace libpager
