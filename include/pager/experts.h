/** @file
 * A cache for a mixture of experts that the device runs by itself, so that no layer waits for its
 * router's choices to reach the host. The rules at the top of pager.h hold here too.
 *
 * An expert has the same **parts** in every layer: its projections, with their scales and biases.
 * Each part lies in a **bank**, which is an array of equal **slots** on the device. A pin turns
 * the ids of the experts that the router chose into slot numbers. Your kernels then take the bank
 * in place of the layer's stack of experts, and the slot numbers in place of the ids. */
#ifndef PAGER_EXPERTS_H_
#define PAGER_EXPERTS_H_

#include "pager/pager.h"

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup experts The expert cache
 * @{ */

/** A vbar's cache of experts. pager_experts_open() makes one, and pager_experts_close() frees
 * it. */
typedef struct pager_experts pager_experts;

/** The most experts that a layer may have. */
#define PAGER_MOST_EXPERTS 1024u

/** The most parts that an expert may have. */
#define PAGER_MOST_PARTS 12u

/** The shape of a mixture, and where its experts lie in the model. None of the four counts may be
 * 0. */
typedef struct pager_experts_options {
  size_t struct_size;    /**< Set it to the `sizeof` of this struct. */
  uint32_t layer_count;  /**< How many layers have experts, up to 4096. */
  uint32_t expert_count; /**< How many experts each layer has. */
  uint32_t part_count;   /**< How many parts each expert has. */
  /** How many experts the router chooses for one token in a layer. A pin may have any number of
   * ids. */
  uint32_t routed_count;
  /** Where each part lies, by layer, then expert, then part. A part has one size within a layer.
   * The pager no longer fetches the weights of these tensors ahead. */
  const pager_range* ranges;
  /** Each part's bank: 0 for the first, and then the same as the one before or 1 more. The parts of
   * a bank follow one another in its slots. NULL means a bank for each. */
  const uint32_t* banks;
  /** For each bank, the bytes from one slot to the next. NULL means the most that any layer puts
   * into one. */
  const uint64_t* strides;
} pager_experts_options;

/** Where one bank lies on the device, during a lease. */
typedef struct pager_bank {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  /** The address of slot 0, which holds zeros and is aligned to 512 bytes. After
   * pager_pin_expert_stacks() it is that of expert 0, a whole number of strides past slot 0. */
  void* address;
  uint64_t stride;     /**< The bytes from one slot to the next. */
  uint64_t slot_count; /**< How many slots there are from `address` on. */
} pager_bank;

/** The size of an expert cache, and how often it misses. The running totals are over the cached
 * layers, and count work that has finished. */
typedef struct pager_experts_stats {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  /** Layers that the device serves by itself; a pin of any other waits for its stream. 0 until the
   * cache is loaded. */
  uint32_t cached_layers;
  /** Layers with a packed copy in RAM, from which misses are fetched unless the layer is edited. 0
   * until the cache is loaded. */
  uint32_t packed_layers;
  uint64_t cached_slots; /**< How many experts it can keep on the device. */
  uint64_t bank_bytes;   /**< The part of the budget that it takes. */
  uint64_t copy_bytes;   /**< Locked RAM that holds copies of experts. */

  /** Running total of the experts that pins asked for. An expert counts once in each pin. */
  uint64_t lookups;
  uint64_t misses;       /**< The `lookups` that had to be fetched. */
  uint64_t missed_bytes; /**< The size of those experts, before packing. */
  /** Running total of the bytes that prompts missed, which are pins of stacks for over 32 tokens.
   * They do not count in the three totals above. */
  uint64_t prompt_bytes;
  /** Running total of the bytes that guesses fetched. An expert that came so is no miss. */
  uint64_t guessed_bytes;
} pager_experts_stats;

/** Gives the vbar its one cache of experts, copying the arrays of `options`. It takes no memory
 * before the first pin. From then on it has the part of the vbar's budget that the other weights
 * leave. Until it is closed, the smallest budget must hold the experts that one token uses in a
 * layer, or those of the widest pin so far. */
PAGER_API pager_status pager_experts_open(pager_vbar* vbar, const pager_experts_options* options,
                                          pager_experts** experts);

/** Frees the cache, after waiting for the work that its pins queued. Close it before its vbar. It
 * fails with #PAGER_ERROR_BUSY while the cache has a lease, or the vbar has a graph. NULL is
 * ignored. */
PAGER_API pager_status pager_experts_close(pager_experts* experts);

/** Waits for the experts to be locked in RAM, as the first pin otherwise does. */
PAGER_API pager_status pager_experts_load(pager_experts* experts);

/** A flag for a pin of experts: `ids` and `slots` are of `int64_t`. Without it they are of
 * `int32_t`. */
#define PAGER_EXPERTS_INT64 1u

/** Queues on `stream` the work that brings the experts `ids` of one `layer` to the device and
 * writes their `slots`. Both are `count` numbers on the device, from 1 to 2^24, and may be the same
 * array. `stream` is not #PAGER_NO_STREAM. `flags` is 0 or #PAGER_EXPERTS_INT64.
 *
 * Work queued on `stream` from now until the unpin finds each expert in its slot of each bank; see
 * pager_lease_bank(). An id that is out of range gets slot 0, and makes a later pin,
 * pager_pin_graph() or pager_experts_check() fail, once.
 *
 * A cache has one lease at a time, and none beside a write lease of its vbar. The first pin, or
 * one after a change of budget, may wait for memory, and begins with an empty cache. Others do not
 * wait, unless the layer is not cached: it was edited, or found no room in RAM, or the device runs
 * no kernels. Such a pin waits for `stream`, and cannot be captured. In a graph, all of a cache's
 * pins are on one stream. */
PAGER_API pager_status pager_pin_experts(pager_experts* experts, uint32_t layer, const void* ids,
                                         void* slots, size_t count, void* stream, uint32_t flags,
                                         pager_lease** lease);

/** Does what pager_pin_experts() does, for kernels that need a layer's true shape and ids. Each
 * bank of this lease is a stack, in which the experts `ids` lie at their own numbers. Read no
 * others. It needs the room of a whole layer, which the cache lends.
 *
 * A pin of over 32 tokens is taken for a prompt: it evicts nothing else, and if it is long, the
 * next layer begins to be copied while this one is used. */
PAGER_API pager_status pager_pin_expert_stacks(pager_experts* experts, uint32_t layer,
                                               const void* ids, size_t count, void* stream,
                                               uint32_t flags, pager_lease** lease);

/** Says which experts the next pin, of `layer`, will probably ask for, the likeliest first. `ids`,
 * `count` and `flags` are as for that pin, and are read on the stream of `lease`. The first of them
 * that is not on the device is fetched beside whatever you queue from now until that pin.
 *
 * Call it at most once for a lease, before you queue the lease's work. A wrong guess, or an id out
 * of range, costs only time. It does nothing beside a prompt, or for a layer that is not cached. In
 * a graph, `ids` must stay as they are until the next pin, and without one it does nothing. */
PAGER_API pager_status pager_experts_guess(pager_experts* experts, pager_lease* lease,
                                           uint32_t layer, const void* ids, size_t count,
                                           uint32_t flags);

/** Fills `bank` with the place of the bank numbered `index`, which is valid for this lease of
 * experts only. Read no slots but the pin's and slot 0. */
PAGER_API pager_status pager_lease_bank(const pager_lease* lease, uint32_t index, pager_bank* bank);

/** Fails with #PAGER_ERROR_INVALID_ARGUMENT if work that has finished met an id that is out of
 * range. */
PAGER_API pager_status pager_experts_check(pager_experts* experts);

/** Fills `stats` for the cache. It never waits for the device. */
PAGER_API pager_status pager_experts_get_stats(pager_experts* experts, pager_experts_stats* stats);

/** @} */

#ifdef __cplusplus
}
#endif

#endif /* PAGER_EXPERTS_H_ */
