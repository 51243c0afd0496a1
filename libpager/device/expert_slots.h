// The expert cache's kernels, as far as the CPU and GPUs share their code. The first turns ids into
// slots, and the second brings the misses. The third copies between the slots and a stack, which is
// a run of slots in which each expert of a layer lies at its id.
#pragma once

#include "libpager/device/unpack.h"

namespace libpager {

inline constexpr unsigned kMostExperts = 1024;
inline constexpr unsigned kMostExpertParts = 12;
inline constexpr unsigned kResolveThreads = 256;
inline constexpr unsigned kFetchBlocks = 64;    // Each reads a packed part's codes over the link.
inline constexpr unsigned kPlaceBlocks = 2048;  // The device's memory takes more to keep busy.
inline constexpr unsigned kScoreBits = 16;      // Below the point.
inline constexpr unsigned kMissed = 1U << 31;   // Beside an id, or its count of uses.

// In a source's address: it holds a packed page. A source may become one at any time.
inline constexpr unsigned long long kPackedSource = 1ULL << 63;

enum class ExpertKernel { kResolve, kFetch, kPlace };

struct ExpertKernelShape {
  const char* name;
  unsigned blocks;
  unsigned threads;
};
inline constexpr ExpertKernelShape kExpertKernels[]{
    {"pager_resolve_experts", 1, kResolveThreads},
    {"pager_fetch_experts", kFetchBlocks, kTileLanes},
    {"pager_place_experts", kPlaceBlocks, kTileLanes}};

struct ExpertTotals {
  unsigned long long lookups;
  unsigned long long misses;
  unsigned long long missed_bytes;
  unsigned long long prompt_bytes;
  unsigned long long guessed_bytes;
};

// In pinned memory, for the host to read while kernels run. A word follows for each layer's
// experts, with its slot. Those lag behind the queued work, and so are only hints.
struct ExpertReport {
  ExpertTotals totals;
  unsigned long long bad_layer;  // 1 more than that of an id that was out of range.
};

struct ExpertList {
  unsigned count;
  unsigned ids[kMostExperts];
};

// On the device, and all zeros at first. Four arrays follow: see ExpertTables.
struct ExpertState {
  ExpertTotals totals;
  unsigned has_totals;
  ExpertList to_fetch;
  ExpertList to_place;  // A miss goes from the stack to its slot, and a hit the other way.
};

struct ExpertPart {
  unsigned long long bank;  // Its place in slot 0.
  unsigned long long stride;
  unsigned long long bytes;  // In this layer.
};

// The one argument of each kernel.
struct ExpertJob {
  unsigned long long state;
  unsigned long long report;
  unsigned long long sources;  // The address of each of this layer's parts, by expert.
  unsigned long long ids;
  unsigned long long slots;  // Or 0.
  unsigned long long expert_bytes;
  unsigned id_count;
  unsigned id_bytes;
  unsigned layer;
  unsigned layer_count;
  unsigned expert_count;
  unsigned part_count;
  unsigned first_slot;  // The cache gives up those below it.
  unsigned stack_slot;  // The first of the stack, or 0.
  unsigned home_slot;   // Where all experts fit, the first of this layer's own. Otherwise 0.
  unsigned is_prompt;   // It evicts nothing.
  unsigned beside;      // Of a guess: 1 more than the layer whose experts are being read.
  unsigned slot_count;
  unsigned decay;  // Of the layer's scores, and then what each id adds.
  unsigned gain;
  unsigned in_stack[kMostExperts / 32];  // A bit for each expert that was copied there ahead.
  ExpertPart parts[kMostExpertParts];
};

struct ExpertTables {
  PAGER_ANY_DEVICE explicit ExpertTables(const ExpertJob& job)
      : state(*reinterpret_cast<ExpertState*>(job.state)),
        sources(reinterpret_cast<unsigned long long*>(&state + 1)),
        slots(reinterpret_cast<unsigned*>(sources + 1ULL * job.expert_count * job.part_count)),
        scores(slots + Entries(job)),
        owners(scores + Entries(job)),
        first(job.layer * job.expert_count) {}

  PAGER_ANY_DEVICE static unsigned Entries(const ExpertJob& job) {
    return job.layer_count * job.expert_count;
  }

  static constexpr unsigned long long BytesFor(unsigned long long layers,
                                               unsigned long long experts, unsigned parts,
                                               unsigned slots) {
    return sizeof(ExpertState) + experts * parts * sizeof *sources +
           (2 * layers * experts + slots) * sizeof(unsigned);
  }

  ExpertState& state;
  // Of the parts of each expert to fetch. Blocks that read them over the link would take turns.
  unsigned long long* sources;
  unsigned* slots;   // Of each layer's experts. 0 for one that is not there.
  unsigned* scores;  // Their decayed counts of use.
  unsigned* owners;  // Of each slot: 1 more than its index in those two, or 0.
  unsigned first;    // The index of this layer's first.
};

// What the threads of the resolving block share.
struct ResolveScratch {
  unsigned uses[kMostExperts];
  unsigned in_stack[kMostExperts / 32];
  ExpertList missed;
  unsigned lookups;
  unsigned is_full;
  unsigned long long first_miss;  // Of a guess: its place among the ids, and below that the id.
  unsigned long long victim;
};

// `Threads::Each` runs a function on every thread, between two barriers.
template <typename Threads>
class ExpertResolver {
 public:
  PAGER_ANY_DEVICE ExpertResolver(const ExpertJob& job, ResolveScratch& shared)
      : job_(job), tables_(job), shared_(shared) {}

  PAGER_ANY_DEVICE void Run() {
    Threads::Each([&](unsigned thread) { Clear(thread); });
    Threads::Each([&](unsigned thread) { CountUses(thread); });
    Threads::Each(
        [&](unsigned thread) { is_guess() ? ListFirstMiss(thread) : ListMisses(thread); });
    for (unsigned miss = 0; miss < shared_.missed.count && shared_.is_full == 0; ++miss) {
      Threads::Each([&](unsigned thread) { OfferVictim(thread); });
      Threads::Each([&](unsigned thread) {
        if (thread == 0) Replace(shared_.missed.ids[miss]);
      });
    }
    Threads::Each([&](unsigned thread) {
      CopySources(thread);
      if (job_.slots != 0) WriteSlots(thread);
      if (job_.stack_slot != job_.home_slot && job_.stack_slot != 0) ListPlaces(thread);
      if (thread == 0) Report();
    });
  }

 private:
  static constexpr unsigned long long kNoVictim = ~0ULL;

  PAGER_ANY_DEVICE bool is_guess() const { return job_.beside != 0; }

  // A negative one comes out too large.
  PAGER_ANY_DEVICE unsigned long long IdAt(unsigned index) const {
    return job_.id_bytes == 8 ? reinterpret_cast<const unsigned long long*>(job_.ids)[index]
                              : reinterpret_cast<const unsigned*>(job_.ids)[index];
  }
  PAGER_ANY_DEVICE ExpertReport& report() const {
    return *reinterpret_cast<ExpertReport*>(job_.report);
  }

  PAGER_ANY_DEVICE static void Append(ExpertList& list, unsigned id) {
    list.ids[Threads::Add(list.count, 1)] = id;
  }

  PAGER_ANY_DEVICE void SetSlot(unsigned entry, unsigned slot) const {
    tables_.slots[entry] = slot;
    Threads::Publish(reinterpret_cast<unsigned long long*>(&report() + 1)[entry], slot);
  }
  PAGER_ANY_DEVICE void Vacate(unsigned slot) const {
    if (const unsigned owner = tables_.owners[slot]; owner != 0) SetSlot(owner - 1, 0);
    tables_.owners[slot] = 0;
  }
  PAGER_ANY_DEVICE void Admit(unsigned id, unsigned slot) const {
    tables_.owners[slot] = tables_.first + id + 1;
    SetSlot(tables_.first + id, slot);
  }

  PAGER_ANY_DEVICE void Clear(unsigned thread) {
    for (unsigned id = thread; id < job_.expert_count; id += kResolveThreads) shared_.uses[id] = 0;
    for (unsigned slot = thread; slot < job_.first_slot; slot += kResolveThreads) Vacate(slot);
    const unsigned stale = tables_.state.has_totals == 0 ? ExpertTables::Entries(job_) : 0;
    for (unsigned entry = thread; entry < stale; entry += kResolveThreads) SetSlot(entry, 0);
    if (thread != 0) return;
    // An index that is not constant would have each thread copy the whole argument.
    PAGER_UNROLL
    for (unsigned word = 0; word < kMostExperts / 32; ++word)
      shared_.in_stack[word] = job_.in_stack[word];
    shared_.lookups = shared_.missed.count = 0;
    shared_.is_full = job_.home_slot;
    shared_.victim = shared_.first_miss = kNoVictim;
    tables_.state.to_fetch.count = tables_.state.to_place.count = 0;
  }

  PAGER_ANY_DEVICE void CountUses(unsigned thread) {
    for (unsigned index = thread; index < job_.id_count; index += kResolveThreads) {
      if (const unsigned long long id = IdAt(index); id < job_.expert_count) {
        Threads::Add(shared_.uses[id], 1);
        if (is_guess() && tables_.slots[tables_.first + id] == 0)
          Threads::Lower(shared_.first_miss, 1ULL * index << 32 | id);
      } else if (!is_guess()) {
        Threads::Publish(report().bad_layer, job_.layer + 1);
      }
    }
  }

  // A layer's scores fade only as it is used, so a prompt leaves later layers' as they were.
  PAGER_ANY_DEVICE void ListMisses(unsigned thread) {
    for (unsigned id = thread; id < job_.expert_count; id += kResolveThreads) {
      unsigned& score = tables_.scores[tables_.first + id];
      const unsigned long long faded = 1ULL * score * job_.decay >> kScoreBits;
      score = static_cast<unsigned>(faded) + shared_.uses[id] * job_.gain;
      if (shared_.uses[id] == 0) continue;
      Threads::Add(shared_.lookups, 1);
      if (tables_.slots[tables_.first + id] != 0) continue;
      shared_.uses[id] |= kMissed;
      Append(shared_.missed, id);
      if ((shared_.in_stack[id / 32] >> id % 32 & 1) == 0) Append(tables_.state.to_fetch, id);
      if (job_.home_slot != 0) Admit(id, job_.home_slot + id);
    }
  }

  // One expert is about what can cross while a layer computes.
  PAGER_ANY_DEVICE void ListFirstMiss(unsigned thread) {
    if (thread == 0 && shared_.first_miss != kNoVictim)
      Append(shared_.missed, static_cast<unsigned>(shared_.first_miss));
  }

  // An empty slot, or else that of the lowest score among those that this pin does not use.
  PAGER_ANY_DEVICE void OfferVictim(unsigned thread) {
    unsigned long long least = kNoVictim;
    constexpr unsigned kLoads = 8;  // Under way together, since their latency is the whole cost.
    for (unsigned next = job_.first_slot + thread; next < job_.slot_count;
         next += kLoads * kResolveThreads) {
      const auto slot = [&](unsigned load) {
        const unsigned its = next + load * kResolveThreads;
        return its < job_.slot_count ? its : next;
      };
      unsigned owners[kLoads];
      unsigned scores[kLoads];
      PAGER_UNROLL
      for (unsigned load = 0; load < kLoads; ++load) owners[load] = tables_.owners[slot(load)];
      PAGER_UNROLL
      for (unsigned load = 0; load < kLoads; ++load)
        scores[load] = tables_.scores[owners[load] == 0 ? 0 : owners[load] - 1];
      PAGER_UNROLL
      for (unsigned load = 0; load < kLoads; ++load) {
        const unsigned long long key = KeyOf(slot(load), owners[load], scores[load]);
        if (key < least) least = key;
      }
    }
    if (least < Threads::Peek(shared_.victim)) Threads::Lower(shared_.victim, least);
  }

  PAGER_ANY_DEVICE unsigned long long KeyOf(unsigned slot, unsigned owner, unsigned score) const {
    if (owner == 0) return slot;
    const unsigned id = owner - 1 - tables_.first;
    const bool is_read =
        is_guess() && owner - 1 - (job_.beside - 1) * job_.expert_count < job_.expert_count;
    const bool is_used = is_read || (id < job_.expert_count && shared_.uses[id] > 0);
    return is_used || job_.is_prompt != 0 ? kNoVictim : (score + 1ULL) << 32 | slot;
  }

  // Only a guess, or a pin with a stack, can find no victim.
  PAGER_ANY_DEVICE void Replace(unsigned id) {
    const unsigned long long victim = shared_.victim;
    shared_.victim = kNoVictim;
    if (victim == kNoVictim) {
      shared_.is_full = 1;
      return;
    }
    Vacate(static_cast<unsigned>(victim));
    Admit(id, static_cast<unsigned>(victim));
    if (is_guess()) Append(tables_.state.to_fetch, id);
  }

  // From the last thread down, since the first has the report to write.
  PAGER_ANY_DEVICE void CopySources(unsigned thread) const {
    const ExpertList& list = tables_.state.to_fetch;
    auto* sources = reinterpret_cast<unsigned long long*>(job_.sources);
    const unsigned parts = job_.part_count;
    for (unsigned index = kResolveThreads - 1 - thread; index < list.count * parts;
         index += kResolveThreads)
      tables_.sources[index] =
          Threads::Peek(sources[list.ids[index / parts] * parts + index % parts]);
  }

  PAGER_ANY_DEVICE void ListPlaces(unsigned thread) const {
    for (unsigned id = thread; id < job_.expert_count; id += kResolveThreads) {
      if (shared_.uses[id] > 0 && tables_.slots[tables_.first + id] != 0)
        Append(tables_.state.to_place, id | (shared_.uses[id] & kMissed));
    }
  }

  PAGER_ANY_DEVICE void WriteSlots(unsigned thread) const {
    for (unsigned index = thread; index < job_.id_count; index += kResolveThreads) {
      const unsigned long long id = IdAt(index);
      const unsigned slot = id < job_.expert_count ? tables_.slots[tables_.first + id] : 0;
      if (job_.id_bytes == 8) {
        reinterpret_cast<unsigned long long*>(job_.slots)[index] = slot;
      } else {
        reinterpret_cast<unsigned*>(job_.slots)[index] = slot;
      }
    }
  }

  // Reading over the link takes microseconds, so only a new cache reads the totals back.
  PAGER_ANY_DEVICE void Report() const {
    ExpertState& state = tables_.state;
    ExpertTotals& published = report().totals;
    if (state.has_totals == 0) {
      state.totals = {Threads::Peek(published.lookups), Threads::Peek(published.misses),
                      Threads::Peek(published.missed_bytes), Threads::Peek(published.prompt_bytes),
                      Threads::Peek(published.guessed_bytes)};
    }
    state.has_totals = 1;
    const unsigned long long bytes =
        (is_guess() ? state.to_fetch.count : shared_.missed.count) * job_.expert_bytes;
    if (is_guess())
      return Threads::Publish(published.guessed_bytes, state.totals.guessed_bytes += bytes);
    if (job_.is_prompt != 0)
      return Threads::Publish(published.prompt_bytes, state.totals.prompt_bytes += bytes);
    Threads::Publish(published.lookups, state.totals.lookups += shared_.lookups);
    Threads::Publish(published.misses, state.totals.misses += shared_.missed.count);
    Threads::Publish(published.missed_bytes, state.totals.missed_bytes += bytes);
  }

  const ExpertJob& job_;
  const ExpertTables tables_;
  ResolveScratch& shared_;
};

// Some tiles of one part of an expert.
struct ExpertRun {
  unsigned first_tile;
  unsigned end_tile;
  unsigned long long from;  // The part's source, or its first byte on the device if it is placed.
  unsigned long long to;
  unsigned long long bytes;  // Of the whole part.
};

// Deals the tiles of all that a kernel moves out among its blocks, and calls `move` with that
// one's.
template <ExpertKernel kKernel, typename Move>
PAGER_ANY_DEVICE void ForEachRun(const ExpertJob& job, const ExpertPart* parts, unsigned block,
                                 Move move) {
  constexpr bool kFetches = kKernel == ExpertKernel::kFetch;
  constexpr unsigned kBlocks = kFetches ? kFetchBlocks : kPlaceBlocks;
  const auto tiles_of = [&](unsigned part) {
    return (parts[part].bytes + kTileBytes - 1) / kTileBytes;
  };
  const ExpertTables tables(job);
  const ExpertList& list = kFetches ? tables.state.to_fetch : tables.state.to_place;
  unsigned long long in_expert = 0;
  for (unsigned part = 0; part < job.part_count; ++part) in_expert += tiles_of(part);
  const unsigned long long all = in_expert * list.count;
  const unsigned long long begin = all * block / kBlocks;
  const unsigned long long end = all * (block + 1) / kBlocks;
  for (auto next = static_cast<unsigned>(begin / in_expert); next * in_expert < end; ++next) {
    const unsigned id = list.ids[next] & ~kMissed;
    const unsigned slot = tables.slots[tables.first + id];
    const bool to_slot = job.stack_slot == 0 || list.ids[next] != id;
    const unsigned from = to_slot ? job.stack_slot + id : slot;
    const unsigned to = to_slot ? slot : job.stack_slot + id;
    unsigned long long start = next * in_expert;
    for (unsigned part = 0; part < job.part_count; start += tiles_of(part++)) {
      const unsigned long long first = begin > start ? begin : start;
      const unsigned long long last = end < start + tiles_of(part) ? end : start + tiles_of(part);
      if (first >= last) continue;
      const auto [bank, stride, bytes] = parts[part];
      move(ExpertRun{static_cast<unsigned>(first - start), static_cast<unsigned>(last - start),
                     kFetches ? tables.sources[next * job.part_count + part] : bank + from * stride,
                     bank + to * stride, bytes});
    }
  }
}

// The link is at its best with several loads under way, and those of a warp on whole lines.
template <typename Word>
PAGER_ANY_DEVICE void CopyWords(unsigned long long to, unsigned long long from,
                                unsigned long long bytes, unsigned lane) {
  const auto* in = reinterpret_cast<const PAGER_DEVICE_MEMORY Word*>(from);
  auto* out = reinterpret_cast<PAGER_DEVICE_MEMORY Word*>(to);
  constexpr unsigned kLoads = 4;
  const unsigned long long count = bytes / sizeof(Word);
  const unsigned long long skew = from % kLinkLineBytes / sizeof(Word);
  for (unsigned long long next = lane; next < skew + count; next += 1ULL * kLoads * kTileLanes) {
    // Those before the first wrap around, and so are past the last.
    const auto index = [&](unsigned long long load) { return next + load * kTileLanes - skew; };
    Word words[kLoads]{};
    PAGER_UNROLL
    for (unsigned load = 0; load < kLoads; ++load) {
      if (index(load) < count) words[load] = in[index(load)];
    }
    PAGER_UNROLL
    for (unsigned load = 0; load < kLoads; ++load) {
      if (index(load) < count) out[index(load)] = words[load];
    }
  }
}

// One thread's part of a run whose source is raw. A file aligns its tensors as it likes.
PAGER_ANY_DEVICE inline void CopyLane(const ExpertRun& run, unsigned lane) {
  const unsigned long long from = run.from;
  const unsigned long long start = 1ULL * run.first_tile * kTileBytes;
  const unsigned long long end = 1ULL * run.end_tile * kTileBytes;
  const unsigned long long bytes = (end < run.bytes ? end : run.bytes) - start;
  const unsigned long long all = run.to | from | bytes;
  if (all % 16 == 0) return CopyWords<Vector>(run.to + start, from + start, bytes, lane);
  if (all % 8 == 0) return CopyWords<unsigned long long>(run.to + start, from + start, bytes, lane);
  if (all % 2 == 0) return CopyWords<unsigned short>(run.to + start, from + start, bytes, lane);
  CopyWords<unsigned char>(run.to + start, from + start, bytes, lane);
}

}  // namespace libpager
