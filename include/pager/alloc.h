/** @file
 * Device memory from a pager's budget, for activations, caches and workspaces. Allocations and
 * frees take effect in the order of a stream, as those of `cudaMallocAsync` do. When the budget is
 * short, weights that are not pinned give way. The rules at the top of pager.h hold here too. */
#ifndef PAGER_ALLOC_H_
#define PAGER_ALLOC_H_

#include "pager/pager.h"

#ifdef __cplusplus
extern "C" {
#endif

/** @defgroup alloc The allocator
 * @{ */

/** Gives memory, aligned to 512 bytes, for the work queued on `stream` from now on; another stream
 * must first wait for that one. `stream` is as for pager_pin(), and not #PAGER_NO_STREAM. Zero
 * bytes give NULL.
 *
 * Memory that was freed is reused without blocking: `stream` waits, if it must, until the stream
 * of the free has passed it. Otherwise this evicts weights, and waits for the work that reads
 * them; on the plain path it may wait for more, as pager_memory_path() says. Each vbar keeps the
 * room for its largest weight.
 *
 * It fails with #PAGER_ERROR_OUT_OF_MEMORY if that room and the other allocations leave too
 * little, with #PAGER_ERROR_BUSY if leases are in the way, and with #PAGER_ERROR_UNSUPPORTED on a
 * stream that is capturing a graph. */
PAGER_API pager_status pager_alloc(pager_t* pager, uint64_t bytes, void* stream, void** address);

/** Frees what pager_alloc() gave, and returns at once. The memory is not reused until the work
 * queued on `stream` so far has finished, so that stream must have waited for any other that used
 * it. It works on a lost device too. NULL is ignored. */
PAGER_API pager_status pager_free(pager_t* pager, void* address, void* stream);

/** Gives the weights back the freed memory that is kept for reuse, as the work on it finishes. That
 * also happens by itself when a pin, a new vbar or a new budget needs it, and to memory that later
 * frees find unused for 8 steps. */
PAGER_API pager_status pager_trim(pager_t* pager);

/** @} */

/** @defgroup defaults One default pager for each device
 * @{ */

/** The number of the host device, for pager_get_default(). */
#define PAGER_HOST_DEVICE (-1)

/** Makes this pager the default of its device until it is destroyed, so that libraries that know
 * nothing of each other can share its budget. It fails with #PAGER_ERROR_BUSY if the device has
 * another default. */
PAGER_API pager_status pager_set_default(pager_t* pager);

/** Gives the default pager of `device`, which is a GPU's number or #PAGER_HOST_DEVICE. If there is
 * none, one with #PAGER_BUDGET_AUTO is made, which lasts as long as the process. Do not destroy
 * what this gives. */
PAGER_API pager_status pager_get_default(int device, pager_t** pager);

/** Calls pager_alloc() on the default pager of `device`, with the signature that
 * `torch.cuda.memory.CUDAPluggableAllocator` wants. A failure is logged, and gives NULL. */
PAGER_API void* pager_torch_alloc(size_t bytes, int device, void* stream);

/** Frees what pager_torch_alloc() gave, with pager_free(). `bytes` is not used. A failure is
 * logged. */
PAGER_API void pager_torch_free(void* address, size_t bytes, int device, void* stream);

/** @} */

#ifdef __cplusplus
}
#endif

#endif /* PAGER_ALLOC_H_ */
