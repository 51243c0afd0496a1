#include "libpager/source/windows.h"

#include <algorithm>
#include <set>

#include "libpager/base/format.h"

namespace libpager {
namespace {

constexpr Bytes kLargestRun = 256 * kMiB;  // Short enough that the first copies start soon.

// Neighbours in a file, and the system's pages that cover them.
struct Run {
  std::shared_ptr<const File> file;
  Bytes begin;
  Bytes end;
  WeightId first_weight;
  std::vector<TensorId> tensors;
};

const FileExtent& ExtentOf(const Manifest& manifest, TensorId id) {
  return std::get<FileExtent>(manifest.tensors()[id].origin);
}

// In their order of use.
std::vector<Run> CutIntoRuns(const Manifest& manifest, std::vector<TensorId> tensors) {
  std::ranges::sort(tensors, {}, [&](TensorId id) {
    return std::pair(ExtentOf(manifest, id).file->descriptor().get(),
                     ExtentOf(manifest, id).offset);
  });
  const Bytes page = SystemPageBytes();
  const Bytes longest = std::clamp(manifest.bytes() / 32, 16 * page, kLargestRun);
  std::vector<Run> runs;
  for (const TensorId id : tensors) {
    const auto& [file, offset] = ExtentOf(manifest, id);
    const Tensor& tensor = manifest.tensors()[id];
    const Bytes begin = RoundDown(offset, page);
    const Bytes end = RoundUp(offset + tensor.bytes, page);
    if (runs.empty() || runs.back().file != file || end - runs.back().begin > longest ||
        begin > runs.back().end) {
      runs.push_back({file, begin, end, tensor.weight});
    }
    Run& run = runs.back();
    run.end = std::max(run.end, end);
    run.first_weight = std::min(run.first_weight, tensor.weight);
    run.tensors.push_back(id);
  }
  std::ranges::stable_sort(runs, {}, &Run::first_weight);
  return runs;
}

}  // namespace

FileWindows::FileWindows(const Manifest& manifest, Link& link, Registrar& registrar,
                         const std::shared_ptr<CacheClaim>& claim)
    : registrar_(registrar), window_of_(manifest.tensors().size()) {
  if (claim == nullptr || !link.device().info().registers_files) return;
  const std::vector<std::shared_ptr<Window>> existing = registrar.Windows();
  std::vector<TensorId> uncovered;
  for (TensorId id = 0; id < window_of_.size(); ++id) {
    const Tensor& tensor = manifest.tensors()[id];
    const auto* extent = std::get_if<FileExtent>(&tensor.origin);
    if (extent == nullptr || tensor.bytes == 0) continue;
    const auto covering = std::ranges::find_if(existing, [&](const auto& window) {
      return window->offset <= extent->offset &&
             extent->offset + tensor.bytes <= window->offset + window->bytes &&
             window->file->HasContentsOf(*extent->file);
    });
    if (covering == existing.end()) uncovered.push_back(id);
    if (covering != existing.end()) window_of_[id] = *covering;
  }
  Bytes refused = 0;
  for (const Run& run : CutIntoRuns(manifest, std::move(uncovered))) {
    const auto window = registrar.Open(run.file, run.begin, run.end - run.begin, claim);
    if (window == nullptr) refused += run.end - run.begin;
    for (const TensorId id : run.tensors) window_of_[id] = window;
  }

  std::set<const Window*> seen{nullptr};
  Bytes locked = 0;
  for (const Weight& weight : manifest.weights()) {
    for (const TensorId id : weight.tensors) {
      if (seen.insert(window_of_[id].get()).second)
        locked += by_use_.emplace_back(window_of_[id])->bytes;
    }
  }
  const PinningBudget& budget = registrar.budget();
  link.log().Info(Format(
      "{} of the model's files is locked in RAM and copied from there, and {} is read in stages; "
      "the pinning budget is {} ({}; PAGER_PINNING_BUDGET overrides it)",
      FormatSize(locked), FormatSize(refused), FormatSize(budget.limit()), budget.reason()));
}

std::vector<std::shared_ptr<Window>> FileWindows::GiveUp() {
  std::ranges::fill(window_of_, nullptr);
  return std::exchange(by_use_, {});
}

void FileWindows::Queue() {
  for (const std::shared_ptr<Window>& window : by_use_) {
    if (window->state == Window::State::kPending) registrar_.Queue(window);
  }
}

}  // namespace libpager
