/* A cache of a mixture's experts that the device runs by itself, so that no layer waits for its
 * routing to reach the host. pager.h has the rules for errors, threads and structs.
 *
 * An expert has the same `parts` in every layer: its projections, with their scales and biases.
 * Each part lies in a `bank`, which is an array of equal `slots`. A pin turns routed ids into
 * slots, and your kernels then take the bank for the stack and the slots for the ids. */
#ifndef PAGER_EXPERTS_H_
#define PAGER_EXPERTS_H_

#include "pager/pager.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct pager_experts pager_experts;

#define PAGER_MOST_EXPERTS 1024u
#define PAGER_MOST_PARTS 12u

typedef struct pager_experts_options {
  size_t struct_size;
  uint32_t layer_count;  /* Up to 4096. None of these four may be 0. */
  uint32_t expert_count; /* Of each layer. */
  uint32_t part_count;
  uint32_t routed_count; /* The ids that one token has in a layer. A pin may have any number. */
  /* Where each part lies, by layer, then expert, then part. A part has one size within a layer.
   * The weights of these tensors leave the plan. */
  const pager_range* ranges;
  /* Each part's bank: 0 for the first, and then the same as the one before or 1 more. The parts of
   * a bank follow one another in its slots. NULL: a bank for each. */
  const uint32_t* banks;
  /* From one slot to the next, for each bank. NULL: the most that any layer puts into one. */
  const uint64_t* strides;
} pager_experts_options;

typedef struct pager_bank {
  size_t struct_size;
  /* Of slot 0, which holds zeros and is aligned to 512 bytes. Of a stack, that of expert 0, a whole
   * number of strides behind slot 0. */
  void* address;
  uint64_t stride;
  uint64_t slot_count;
} pager_bank;

typedef struct pager_experts_stats {
  size_t struct_size;
  /* These two are 0 until it is loaded. The other layers wait for the host. */
  uint32_t cached_layers;
  uint32_t packed_layers; /* Layers with a packed copy, which crosses unless they are edited. */
  uint64_t cached_slots;  /* How many experts it can keep. */
  uint64_t bank_bytes;    /* Of the budget. */
  uint64_t copy_bytes;    /* Pinned RAM that holds experts. */

  /* Running totals over the cached layers, of the work that has finished. */
  uint64_t lookups; /* An expert counts once in each pin. */
  uint64_t misses;
  uint64_t missed_bytes; /* Before packing. */
  uint64_t prompt_bytes; /* What prompts missed. They do not count in the other three. */
} pager_experts_stats;

/* Gives the vbar its one cache, copying the arrays. It takes no memory before the first pin. From
 * then on it has the part of the vbar's budget that the other weights leave. Until it is closed,
 * the smallest budget holds the experts of one token's layer, or of the widest pin so far. */
PAGER_API pager_status pager_experts_open(pager_vbar* vbar, const pager_experts_options* options,
                                          pager_experts** experts);

/* Close it before its vbar. Waits for the work that its pins queued. Fails with PAGER_ERROR_BUSY
 * while it has a lease, or the vbar has a graph. NULL is ignored. */
PAGER_API pager_status pager_experts_close(pager_experts* experts);

/* Waits for the experts to be locked in RAM, as the first pin otherwise does. */
PAGER_API pager_status pager_experts_load(pager_experts* experts);

/* `ids` and `slots` are of int64_t, and otherwise of int32_t. */
#define PAGER_EXPERTS_INT64 1u

/* Queues on `stream` the work that brings the experts `ids` of one layer and writes their `slots`.
 * Both are `count` numbers on the device, at most 2^24, and may be the same array. `stream` is not
 * PAGER_NO_STREAM. Work queued on `stream` from now until the unpin finds each expert in its slot
 * of each bank. An id that is out of range gets slot 0, and makes a later pin, pager_pin_graph() or
 * pager_experts_check() fail, once.
 *
 * A cache has one lease at a time, and none beside a write lease of its vbar. The first pin, or one
 * after a change of budget, may wait for memory, and begins with an empty cache.
 * Others do not wait, unless the layer is not cached: it was edited, or
 * found no room in RAM, or the device runs no kernels. Such a pin waits for `stream`, and cannot be
 * captured. In a graph, all of a cache's pins are on one stream. */
PAGER_API pager_status pager_pin_experts(pager_experts* experts, uint32_t layer, const void* ids,
                                         void* slots, size_t count, void* stream, uint32_t flags,
                                         pager_lease** lease);

/* The same for kernels that need a layer's true shape and ids. Each bank of this lease is a stack,
 * in which the experts `ids` lie at their own numbers. Read no others. It needs the room of a whole
 * layer, which the cache lends. A pin of over 32 tokens is a prompt's: it evicts nothing else, and
 * if it is long, the next layer begins to cross while this one is used. */
PAGER_API pager_status pager_pin_expert_stacks(pager_experts* experts, uint32_t layer,
                                               const void* ids, size_t count, void* stream,
                                               uint32_t flags, pager_lease** lease);

/* Valid for this lease of experts only. Read no slots but the pin's and slot 0. */
PAGER_API pager_status pager_lease_bank(const pager_lease* lease, uint32_t index, pager_bank* bank);

/* Fails with PAGER_ERROR_INVALID_ARGUMENT if finished work has met an id that is out of range. */
PAGER_API pager_status pager_experts_check(pager_experts* experts);

/* Never waits for the device. */
PAGER_API pager_status pager_experts_get_stats(pager_experts* experts, pager_experts_stats* stats);

#ifdef __cplusplus
}
#endif

#endif /* PAGER_EXPERTS_H_ */
