// The product's own code, run one thread after another.
#include "tests/sim/expert_kernels.h"

#include <span>
#include <utility>

#include <atomic>

#include "libpager/device/codec_on_host.h"

namespace libpager::sim {
namespace {

using Word = unsigned long long;

// The last thread goes first, as it may on a GPU.
struct SerialThreads {
  static void Each(const auto& work) {
    for (unsigned thread = kResolveThreads; thread-- > 0;) work(thread);
  }
  static unsigned Add(unsigned& sum, unsigned more) { return std::exchange(sum, sum + more); }
  static void Lower(Word& least, Word value) { least = std::min(least, value); }
  static Word Peek(Word& word) { return std::atomic_ref(word).load(); }
  static void Publish(Word& word, Word value) { std::atomic_ref(word).store(value); }
};

// What one launch can reach. Which sources it reads is known only when it runs.
class KernelView {
 public:
  KernelView(Driver& driver, const StreamState& stream)
      : driver_(&driver), timeline_(stream.timeline), device_(driver.DeviceOf(stream)) {}

  // Where the process has those bytes. 0 if the machine has faulted.
  Word Reach(const Operand& operand) {
    const Pieces pieces = driver_->Resolve("a kernel", timeline_, device_, operand);
    if (pieces.size() != 1) {
      driver_->Lose(kIllegalAddress);
      return 0;
    }
    const Piece& piece = reached_.emplace_back(pieces.front());
    return reinterpret_cast<Word>(piece.memory->Bytes(piece.offset, piece.size));
  }

  void Run(ExpertKernel kernel, const ExpertJob& job) {
    ResolveScratch scratch;
    if (kernel == ExpertKernel::kResolve) return ExpertResolver<SerialThreads>(job, scratch).Run();
    for (unsigned block = 0; block < kExpertKernels[static_cast<size_t>(kernel)].blocks; ++block) {
      if (kernel == ExpertKernel::kFetch) {
        ForEachRun<ExpertKernel::kFetch>(job, job.parts, block,
                                         [&](const ExpertRun& run) { Fetch(run); });
      } else {
        ForEachRun<ExpertKernel::kPlace>(job, job.parts, block,
                                         [](const ExpertRun& run) { Copy(run); });
      }
    }
  }

 private:
  static void Copy(const ExpertRun& run) {
    for (unsigned lane = 0; lane < kTileLanes; ++lane) CopyLane(run, lane);
  }

  void Fetch(ExpertRun run) {
    const bool is_packed = (run.from & kPackedSource) != 0;
    run.from = Reach({run.from & ~kPackedSource, is_packed ? sizeof(TileEntry) : run.bytes});
    if (run.from == 0) return;
    if (is_packed)
      return CodecOnHost({.packed = run.from, .page = run.to}).Unpack(run.first_tile, run.end_tile);
    Copy(run);
  }

  Driver* driver_;
  Timeline timeline_;
  int device_;
  Pieces reached_;
};

}  // namespace

Result LaunchExperts(Driver& driver, StreamState& stream, ExpertKernel kernel,
                     const ExpertJob& job) {
  const bool moves = kernel != ExpertKernel::kResolve;
  const Word id_bytes = Word{job.id_count} * job.id_bytes;
  KernelView view(driver, stream);
  ExpertJob here = job;
  std::vector<Operand> operands;
  const auto use = [&](Word& address, Word size, bool writes) {
    address = view.Reach(operands.emplace_back(Operand{address, size, writes}));
  };
  use(here.state,
      ExpertTables::BytesFor(job.layer_count, job.expert_count, job.part_count, job.slot_count),
      !moves);
  if (moves) {
    for (ExpertPart& part : std::span(here.parts, job.part_count)) {
      if (part.bytes == 0) continue;
      use(part.bank, (job.slot_count - 1) * part.stride + part.bytes, true);
      if (job.beside != 0) operands.pop_back();  // Others may read all but one slot, yet unknown.
    }
  } else {
    here.sources = view.Reach({job.sources, sizeof(Word) * job.expert_count * job.part_count});
    use(here.ids, id_bytes, false);
    if (job.slots != 0) use(here.slots, id_bytes, true);
    here.report = view.Reach(
        {job.report, sizeof(ExpertReport) + sizeof(Word) * ExpertTables::Entries(job), true});
  }
  if (driver.sticky_error != kSuccess) return driver.sticky_error;

  driver.Enqueue(stream, {.run = [view = std::move(view), here, kernel]() mutable {
                   view.Run(kernel, here);
                 }});
  for (const Operand& operand : operands) driver.Judge("a kernel", stream.timeline, operand);
  return kSuccess;
}

}  // namespace libpager::sim
