/* libpager: run a model whose weights do not fit in device memory.
 *
 * A `pager_model` describes tensors. A `pager_t` owns one device and one budget. Opening a model
 * on a pager gives a `pager_vbar`, whose weights you pin, use on a stream, and unpin.
 *
 * Errors. A call that fails returns a status other than PAGER_OK, changes nothing, and leaves one
 * line in pager_error_message(). No call aborts, exits or throws.
 *
 * Threads. Any call may come from any thread at any time, except that a handle must not be in use
 * while it is closed, and a model must not be in use while it is changed. Only models and plans
 * survive fork(). In the child, to close, unpin or free anything else does nothing, and to use it
 * fails.
 *
 * Structs. Zero the struct, set `struct_size` to its sizeof, and fill in what you need: zero is
 * always the default. Later versions only append fields.
 */
#ifndef PAGER_PAGER_H_
#define PAGER_PAGER_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef _WIN32
#define PAGER_API __attribute__((visibility("default")))
#elif defined(PAGER_EXPORTS)
#define PAGER_API __declspec(dllexport)
#else
#define PAGER_API
#endif

typedef enum pager_status {
  PAGER_OK = 0,
  PAGER_ERROR_INVALID_ARGUMENT = 1,
  PAGER_ERROR_NOT_FOUND = 2,        /* No such file, or no such tensor. */
  PAGER_ERROR_BAD_FILE = 3,         /* Truncated, damaged, or not a model. */
  PAGER_ERROR_FILE_CHANGED = 4,     /* Written to while open. Close the vbar and open it anew. */
  PAGER_ERROR_IO = 5,               /* A read failed. */
  PAGER_ERROR_NO_DEVICE = 6,        /* The device is not there, or cannot page. */
  PAGER_ERROR_BUDGET_TOO_SMALL = 7, /* The message gives the smallest that works. */
  PAGER_ERROR_BUSY = 8,             /* Other leases, or a file's writer, are in the way. Retry. */
  PAGER_ERROR_OUT_OF_MEMORY = 9,    /* The device or the host has no more, whatever the budget. */
  PAGER_ERROR_OUT_OF_ADDRESSES = 10,
  PAGER_ERROR_DEVICE = 11,      /* A driver call failed. The device is still usable. */
  PAGER_ERROR_DEVICE_LOST = 12, /* Only statistics, unpin, unload and close still work. */
  PAGER_ERROR_STALLED = 13,     /* A transfer made no progress within the time limit. */
  PAGER_ERROR_WRONG_BYTES = 14, /* PAGER_CHECK=1 found a weight that differs from its source. */
  PAGER_ERROR_UNSUPPORTED = 15,
  PAGER_ERROR_INTERNAL = 16
} pager_status;

typedef struct pager_model pager_model;
typedef struct pager_plan pager_plan;
typedef struct pager_t pager_t;
typedef struct pager_vbar pager_vbar;
typedef struct pager_lease pager_lease;
typedef struct pager_graph pager_graph;

/* The library's version, such as "0.1.0". */
PAGER_API const char* pager_version(void);

/* Why this thread's last failed call failed. Valid until its next failure. */
PAGER_API const char* pager_error_message(void);

/* Reads "8GiB", "8g", "7.5 GB", "512m", plain bytes, or "50%" of `whole` (0 if there is none). */
PAGER_API pager_status pager_parse_size(const char* text, uint64_t whole, uint64_t* bytes);

/* Reads "25GB/s", "25 GiB/s" or plain bytes a second. Refuses what could mean bits. */
PAGER_API pager_status pager_parse_rate(const char* text, double* bytes_per_second);

/* Reads "100ms", "1.5s", "250us", "2min" or plain seconds. */
PAGER_API pager_status pager_parse_duration(const char* text, double* seconds);

/* ---- Models: what the tensors are and where their bytes come from. No device is involved. ---- */

/* Writes `bytes` bytes of a tensor, starting at `offset` in it, to `out`, and returns 0; any other
 * value is a read error. It runs on the pager's threads, several at once, must give the same bytes
 * every time, and must not call the pager. */
typedef int (*pager_read_fn)(void* user, uint64_t offset, void* out, uint64_t bytes);

/* An embedding table that a step only reads rows of. It is left out of the first plan wherever the
 * device can read it in place; see PAGER_PIN_ROWS. */
#define PAGER_TENSOR_TABLE 1u

/* Experts of a mixture, of which you pin only the routed ones, with pager_pin_ranges(). They are
 * cached by how often they are used, in small pages. Give a fused stack of them its shape. */
#define PAGER_TENSOR_ROUTED 2u

typedef struct pager_tensor {
  size_t struct_size;
  const char* name;        /* Unique in the model. */
  const char* weight_name; /* Tensors with one weight name are pinned as one. NULL: `name`. */
  const char* dtype;       /* As in its file: "BF16", "Q4_K". Others pack less well. */
  const int64_t* shape;    /* Outermost dimension first. A label too. */
  uint32_t rank;
  uint32_t flags; /* PAGER_TENSOR_* */
  uint64_t bytes;
  uint64_t alignment;    /* Of its address: a power of two up to 4096. 0: 512. */
  uint64_t tail_padding; /* Bytes after the tensor that read as zero. */

  /* The source: exactly one of `path`, `memory` and `read`. Memory and callbacks must stay valid
   * and unchanged until every vbar of the model is closed. */
  const char* path;
  uint64_t offset; /* In the file at `path`. */
  const void* memory;
  pager_read_fn read;
  void* read_user;
} pager_tensor;

typedef struct pager_weight {
  size_t struct_size;
  const char* name;
  const uint32_t* tensors;
  uint32_t tensor_count;
  uint32_t flags; /* PAGER_TENSOR_* */
  uint64_t bytes;
} pager_weight;

typedef struct pager_model_info {
  size_t struct_size;
  uint32_t tensor_count;
  uint32_t weight_count;
  uint64_t bytes;
} pager_model_info;

/* Reads the headers of a safetensors or GGUF file, an index, or a folder. Weights are numbered in
 * their order of use, as guessed from their names. */
PAGER_API pager_status pager_model_open(const char* path, pager_model** model);

/* Makes an empty model, for pager_model_add_tensor(). */
PAGER_API pager_status pager_model_create(pager_model** model);

/* Declares a tensor, copying its strings and shape. Tensors and weights are numbered from 0 as they
 * first appear; declare them in their order of use. `index` and `weight` may be NULL. On the
 * device, one with an alignment of 1 begins where the last tensor of its weight ends, so that
 * pieces from several places can make up one array. */
PAGER_API pager_status pager_model_add_tensor(pager_model* model, const pager_tensor* tensor,
                                              uint32_t* index, uint32_t* weight);

/* Declares the weights that one step pins, in order, where that is not each once by number. The
 * order affects speed only, and the pager corrects it from the pins that it sees. */
PAGER_API pager_status pager_model_set_order(pager_model* model, const uint32_t* weights,
                                             size_t count);

/* Pointers that these give are valid until the model is changed or destroyed. */
PAGER_API pager_status pager_model_get_info(const pager_model* model, pager_model_info* info);
PAGER_API pager_status pager_model_get_tensor(const pager_model* model, uint32_t index,
                                              pager_tensor* tensor);
PAGER_API pager_status pager_model_get_weight(const pager_model* model, uint32_t index,
                                              pager_weight* weight);

/* Finds a tensor by name. `index` and `weight` may be NULL. */
PAGER_API pager_status pager_model_find_tensor(const pager_model* model, const char* name,
                                               uint32_t* index, uint32_t* weight);

/* What was odd in the model's files, such as a choice between two checkpoints: one line for each
 * index from 0, and then NULL. Valid until the model is changed or destroyed. */
PAGER_API const char* pager_model_warning(const pager_model* model, size_t index);

/* For code that reads the model's files itself: fails with PAGER_ERROR_FILE_CHANGED if one has
 * changed since the model opened it. */
PAGER_API pager_status pager_model_check_files(const pager_model* model);

/* Vbars that were opened from the model stay valid. NULL is ignored. */
PAGER_API void pager_model_destroy(pager_model* model);

/* ---- Plans: whether models fit, and how long a step takes, from their headers alone. ---- */

#define PAGER_PLAN_WHOLE_CARD 1u /* `memory` also holds the KV cache, reserve and headroom. */
#define PAGER_PLAN_TOGETHER 2u   /* The models share the budget. The default with no pipeline. */
#define PAGER_PLAN_IN_TURN 4u    /* Each has all of it, one after another. */

/* Zero bytes, where 0 would mean the default. */
#define PAGER_PLAN_NOTHING UINT64_MAX

typedef struct pager_plan_options {
  size_t struct_size;
  const char* device;     /* As in pager_options. Given `memory`, a GPU need not be present. */
  const uint64_t* memory; /* Each device's budget. With none, this machine's free memory is read. */
  size_t device_count;
  /* The time of an unpaged step: one for all, or one for each model, counting a pipeline as its
   * components. With none it is unknown. */
  const double* compute_seconds;
  size_t compute_count;
  double link_rate;     /* Bytes a second. 0: 25e9. */
  double disk_rate;     /* 0: unknown. */
  uint64_t ram;         /* Available on the host. 0: from this machine's RAM and cgroup limits. */
  uint64_t context;     /* Tokens in the KV cache. 0: 4096, or the model's limit if that is less. */
  uint64_t batch;       /* 0: 1. */
  uint64_t reserve;     /* Of a whole card, for activations. 0: an eighth, up to 1 GiB. */
  uint64_t headroom;    /* Of a whole card, left free. 0: a sixteenth, up to 512 MiB. */
  uint64_t flags;       /* PAGER_PLAN_* */
  uint64_t host_budget; /* As in pager_options. 0: from `ram`. */
  /* Of a mixture's expert cache, up to 1. `compute_seconds` is then a token's. 0: unknown. */
  double miss_rate;
} pager_plan_options;

/* Over all models and devices. A step is one step of each model. */
typedef struct pager_forecast {
  size_t struct_size;
  uint32_t fits;
  uint32_t complete; /* If 0, something is unknown and left out: the JSON says what. */
  uint64_t model_bytes;
  uint64_t budget_bytes;         /* For weights. */
  uint64_t minimum_budget_bytes; /* The smallest that works. */
  uint64_t no_cost_budget_bytes; /* At which paging adds at most 2%. UINT64_MAX: unknown. */

  /* As in pager_stats. If the models do not fit, these are 0 and the step is infinite. */
  uint64_t resident_bytes;
  uint64_t ring_bytes;
  uint64_t streamed_bytes_per_step;
  double step_seconds; /* A lower bound if the compute time, or a needed disk rate, is unknown. */

  uint64_t packed_bytes;      /* As in pager_stats. */
  uint64_t pinned_copy_bytes; /* RAM for copies of tables and of pages that stream. */
  uint64_t decoded_bytes_per_step;
  uint64_t staged_bytes_per_step;
  double tokens_per_second; /* Of one language model, over its batch. 0: unknown. */
} pager_forecast;

/* Predicts what a pager would do with these models. Not fitting is an answer, not an error. It
 * opens the device briefly if it must read its memory, or see what "auto" means for a budget. The
 * plan keeps nothing of the models. */
PAGER_API pager_status pager_plan_create(const pager_model* const* models, size_t count,
                                         const pager_plan_options* options, pager_plan** plan);

PAGER_API pager_status pager_plan_get_forecast(const pager_plan* plan, pager_forecast* forecast);

/* All of it, as `pagerctl plan --json` prints it: each model, device and block, every assumption,
 * and what is unknown. Later versions only add keys. Valid as long as the plan. */
PAGER_API const char* pager_plan_json(const pager_plan* plan);

/* NULL is ignored. */
PAGER_API void pager_plan_destroy(pager_plan* plan);

/* ---- Pagers: one device, one hard budget. ---- */

typedef enum pager_log_level {
  PAGER_LOG_DEBUG = 0,
  PAGER_LOG_INFO = 1,
  PAGER_LOG_WARNING = 2,
  PAGER_LOG_ERROR = 3
} pager_log_level;

/* Receives every message, on any thread, one at a time. It must not call the pager. */
typedef void (*pager_log_fn)(void* user, pager_log_level level, const char* message);

/* A pinning budget of nothing: every read is staged. */
#define PAGER_NO_PINNING UINT64_MAX

/* A budget of whatever the device has free, less a headroom; see pager_set_headroom(). Unless one
 * is set, that is an eighth of what is free now, and at least 1 GiB or a quarter of it. */
#define PAGER_BUDGET_AUTO UINT64_MAX

typedef struct pager_options {
  size_t struct_size;
  /* "host", "cuda", "cuda:N", "hip", "hip:N", or a GPU's UUID ("GPU-1a2b...", or a start of it).
   * NULL or "auto": a GPU, of a driver that the process has loaded if there is one, else the host.
   */
  const char* device;
  uint64_t budget;         /* Bytes of device memory. Required. */
  uint64_t pinning_budget; /* Bytes of models locked in RAM. 0: from RAM and cgroup limits. */
  void* context;           /* Your CUcontext, which must outlive the pager. NULL: the primary. */
  pager_log_fn log;        /* NULL: warnings and errors go to stderr. */
  void* log_user;
  double stall_seconds;    /* How long a transfer may make no progress. 0: 60. */
  const char* memory_path; /* Forces one; see pager_memory_path(). NULL or "auto": the best. */
  /* Bytes of RAM for the models' files, in the page cache or not, and for what write leases wrote.
   * What it cannot hold is read from disk. 0: from RAM and cgroup limits. At least 1 MiB. */
  uint64_t host_budget;
} pager_options;

/* Of a whole pager or of one vbar. */
typedef struct pager_stats {
  size_t struct_size;
  uint64_t model_bytes;
  uint64_t budget_bytes;            /* The pager's, in both cases. */
  uint64_t minimum_budget_bytes;    /* The smallest that pager_set_budget() accepts. */
  uint64_t device_bytes;            /* Device memory taken now. */
  uint64_t peak_device_bytes;       /* The most that it has been. */
  uint64_t loaded_bytes;            /* Bytes of tensors that are on the device now. */
  uint64_t resident_bytes;          /* Given to pages that stay, by each plan, in use or not. */
  uint64_t ring_bytes;              /* Device memory in which the other pages take turns. */
  uint64_t streamed_bytes_per_step; /* By the plan; with no cycle to plan for, as last measured. */
  uint64_t pinned_host_bytes;       /* Files and copies that are locked in RAM for the device. */
  uint64_t overlay_bytes;           /* Host memory that holds what write leases wrote. */

  /* Running totals. */
  uint64_t uploaded_bytes; /* Copied to the device. */
  uint64_t staged_bytes;   /* The part of that which was read by the CPU first. */
  uint64_t demand_fills;   /* Pages that no prefetch had brought when they were pinned. */
  uint64_t mapping_calls;  /* Frames created, mapped, unmapped or released. */
  uint64_t host_waits;     /* Times that a caller's thread waited for the device. */

  uint64_t leases;         /* Held now. */
  double stalled_seconds;  /* How long the oldest transfer that could move has not. */
  uint64_t headroom_bytes; /* See pager_set_headroom(). */

  /* Of a whole pager only; see alloc.h. */
  uint64_t allocated_bytes;
  uint64_t allocator_bytes; /* The part of `device_bytes` that holds those, or is kept for reuse. */

  /* The pager's, in both cases. */
  uint64_t host_budget_bytes;
  uint64_t host_bytes; /* RAM that counts against it now. */
  uint64_t peak_host_bytes;

  uint64_t disk_bytes;    /* Running total of what was read because the host budget is short. */
  uint64_t spilled_bytes; /* What write leases wrote that is on disk, and not in `overlay_bytes`. */

  /* Once pages are packed. `uploaded_bytes` then counts what crossed the link, as it was packed. */
  uint64_t packed_bytes;  /* Device memory that the plan gives to packed pages. */
  uint64_t decoded_bytes; /* Running total of what the decoder wrote. */
} pager_stats;

/* Tests the device, for a few milliseconds, to choose its memory path. The thread's current
 * context, or current HIP device, is left as it was, here and by every other call. */
PAGER_API pager_status pager_create(const pager_options* options, pager_t** pager);

/* Fails with PAGER_ERROR_BUSY while a vbar is open or memory is allocated. Giving locked host
 * memory back makes the driver wait until the device is idle, and this call waits for that. NULL is
 * ignored. */
PAGER_API pager_status pager_destroy(pager_t* pager);

/* "host", "cuda:N" or "hip:N". Valid as long as the pager. */
PAGER_API const char* pager_device(const pager_t* pager);

/* How weights get their addresses. Later versions may add others.
 * "aliased": a tensor's address never changes, and a steady step maps nothing.
 * "unaliased": nor does it here, but each page that streams is mapped anew, for which a pin may
 * wait. "plain", with no virtual memory: the address may change from pin to pin, and a weight takes
 * its room whole or not at all. Memory goes back in a few large chunks, when the whole device is
 * idle: calls that change the budget, or open, unload or close a vbar, may wait for that and evict
 * the rest of a chunk. So may a lease or an allocation that is too wide for the chunks. */
PAGER_API const char* pager_memory_path(const pager_t* pager);

/* Changes the budget. Lowering it waits for the queued work that reads the memory given up. What
 * leases still hold goes back as they end. */
PAGER_API pager_status pager_set_budget(pager_t* pager, uint64_t budget);

/* Keeps this much of the device free for everything else, by lowering the budget while others take
 * memory and raising it again, up to what was set, when they give it back. Free memory is read
 * every few pins. The budget never falls below what the largest weight or a graph needs; a warning
 * says when that costs headroom. With 0, the budget stops following. Under Windows' driver model
 * the headroom is never less than a margin of the budget that Windows gives the process. */
PAGER_API pager_status pager_set_headroom(pager_t* pager, uint64_t headroom);

/* Call it just before you allocate `bytes` of the device's memory elsewhere. With a headroom, the
 * budget falls so that they fit beside it. If they do not fit even then, all that is not pinned is
 * given back. It waits for the work that reads the memory given up. It does nothing with no
 * headroom, or while a capture scope is open. */
PAGER_API pager_status pager_make_room(pager_t* pager, uint64_t bytes);

/* Never waits for the device. */
PAGER_API pager_status pager_get_stats(pager_t* pager, pager_stats* stats);

/* ---- Vbars: one model on one pager. ---- */

/* Reserves addresses for the model and starts to lock its files in RAM. Nothing is uploaded before
 * the first pin or load. The model's warnings go to the pager's log. A file that someone has open
 * for writing is copied first. Once a file has changed, pins fail with PAGER_ERROR_FILE_CHANGED,
 * except those of tensors that have been written to. */
PAGER_API pager_status pager_vbar_open(pager_t* pager, const pager_model* model, pager_vbar** vbar);

/* Waits for the queued work that reads the vbar, and frees it. Fails with PAGER_ERROR_BUSY while it
 * has a lease or a graph. NULL is ignored. */
PAGER_API pager_status pager_vbar_close(pager_vbar* vbar);

/* Among vbars in use at the same time, a higher priority is served first and equals share. The
 * default is 0. An idle vbar gives way to any other. */
PAGER_API pager_status pager_vbar_set_priority(pager_vbar* vbar, int32_t priority);

/* Says how many rows of activations (tokens, pixels) a weight is multiplied with. Where that
 * differs among weights, as in diffusion transformers, the plan then streams when there is compute
 * to hide it. It affects speed only, once the rows have stood for a step. */
PAGER_API pager_status pager_vbar_set_rows(pager_vbar* vbar, uint32_t weight, uint64_t rows);

/* Starts to upload what is to stay on the device, in the background, and returns at once. Like a
 * pin, it takes memory from idle vbars. The next pin takes over, and reports any read error. */
PAGER_API pager_status pager_vbar_load(pager_vbar* vbar);

/* Gives back the device memory of all that is not pinned, waiting for the work that reads it. The
 * next pin loads it again. */
PAGER_API pager_status pager_vbar_unload(pager_vbar* vbar);

/* Turns tensors from their sources' bytes into their edited ones, in place and alike every time,
 * and returns 0. `addresses` are theirs, in the order in which they were named. It queues its work
 * on `stream`; given PAGER_NO_STREAM, it finishes that before it returns. It runs on the thread of
 * a pin, which fails with PAGER_ERROR_IO if it returns anything else. Meanwhile, other pins of
 * these tensors fail with PAGER_ERROR_BUSY. */
typedef int (*pager_edit_fn)(void* user, void* const* addresses, void* stream);

/* Gives tensors of one weight an edit that can be repeated, such as a LoRA, in place of any earlier
 * edit or write. A pin calls `edit` whenever it has loaded them from their sources. The result
 * stays on the device or is packed as any bytes are, and takes RAM only if it streams and there is
 * room. A pin of a part of these tensors takes all of them. A write lease on them, a graph, and a
 * revert or edit of only some of them first make the result permanent, as if it had been written.
 * `user` must stay valid until the vbar is closed or the tensors are reverted or edited anew. It
 * waits and fails as a revert does. */
PAGER_API pager_status pager_vbar_set_edit(pager_vbar* vbar, const uint32_t* tensors, size_t count,
                                           pager_edit_fn edit, void* user);

/* Forgets all edits and writes, so that every weight has its source's bytes again. It waits for
 * the queued work on those weights, and fails with PAGER_ERROR_BUSY while the vbar has a lease. */
PAGER_API pager_status pager_vbar_revert(pager_vbar* vbar);

/* The same for some tensors. The others keep what was written to them. */
PAGER_API pager_status pager_vbar_revert_tensors(pager_vbar* vbar, const uint32_t* tensors,
                                                 size_t count);

/* Vouches for a step: call it once the step's work has finished. PAGER_OK says that no file or
 * cache of the vbar has changed, so that the work read the model as it was opened. */
PAGER_API pager_status pager_vbar_check_files(pager_vbar* vbar);

/* Never waits for the device. */
PAGER_API pager_status pager_vbar_get_stats(pager_vbar* vbar, pager_stats* stats);

/* ---- Leases. ---- */

/* For an engine that cannot name its stream. The pin then returns once the bytes are on the device.
 * End the lease with pager_unpin_after(), or with pager_unpin() when the work has finished. */
#define PAGER_NO_STREAM ((void*)(intptr_t)-1)

/* The work reads only a few rows, as an embedding lookup does. The address may then be of host
 * memory that the device reads over the link, and only 8-byte aligned unless the tensor declares
 * an alignment. It has no effect beside PAGER_PIN_WRITE. */
#define PAGER_PIN_ROWS 1u

/* The work writes. No other lease may hold the same weights. What is written survives eviction, in
 * host memory that holds each such tensor whole; files and the caller's memory are never written.
 */
#define PAGER_PIN_WRITE 2u

typedef struct pager_range {
  uint64_t tensor;
  uint64_t offset;
  uint64_t bytes;
} pager_range;

/* Pins all of `weights` or none. Work queued on `stream` from now until the unpin reads exactly
 * these weights. `stream` is a CUstream, cudaStream_t or hipStream_t, and must live until the
 * unpin; pin and unpin the per-thread stream on one thread. On the host device it is NULL: the
 * calling thread.
 *
 * Any order of pins is correct. A pin may wait for a read, or for work behind an earlier unpin,
 * but never for another lease: it fails with PAGER_ERROR_BUSY instead. Under pagerd, one that is
 * larger than the grant first asks for more, for up to 5 seconds. */
PAGER_API pager_status pager_pin(pager_vbar* vbar, const uint32_t* weights, size_t count,
                                 void* stream, uint32_t flags, pager_lease** lease);

/* The same for parts of tensors. Only bytes inside the ranges may be touched. */
PAGER_API pager_status pager_pin_ranges(pager_vbar* vbar, const pager_range* ranges, size_t count,
                                        void* stream, uint32_t flags, pager_lease** lease);

/* The device address of the tensor's first byte, valid for this lease only. After the unpin it may
 * show another weight's bytes. */
PAGER_API pager_status pager_lease_address(const pager_lease* lease, uint32_t tensor,
                                           void** address);

/* Ends the lease and returns at once. Its memory is not reused until the work queued on its stream
 * so far has finished. If this fails the lease is still held, and the call can be repeated; the
 * exceptions are PAGER_ERROR_DEVICE_LOST and PAGER_ERROR_WRONG_BYTES, which end it. */
PAGER_API pager_status pager_unpin(pager_lease* lease);

/* The same, for work that ends at `event`, a CUevent or hipEvent_t already recorded. The event is
 * yours again on return. */
PAGER_API pager_status pager_unpin_after(pager_lease* lease, void* event);

/* ---- CUDA graphs. ---- */

/* Opens a capture scope, for one graph. Call it before cuStreamBeginCapture, after three steps of
 * the pins that the graph will have. Until the scope ends, pins to read on capturing streams put
 * their copies and fences into the graph, and other pins on the vbar are busy. With no scope, a pin
 * on a capturing stream fails. It waits for the resident pages, and for what streams to be packed
 * and locked in RAM. It fails with PAGER_ERROR_UNSUPPORTED if a page that streams would still have
 * to be staged or mapped. */
PAGER_API pager_status pager_capture_begin(pager_vbar* vbar, pager_graph** graph);

/* Call it after cuStreamEndCapture and cuGraphInstantiate. PAGER_ERROR_BUSY means that a lease of
 * the capture is still held; after any other failure the graph can only be destroyed. */
PAGER_API pager_status pager_capture_end(pager_graph* graph);

/* Launch the graph only between this and pager_unpin(), on `stream`. The lease brings back all that
 * the graph needs, whatever ran or was evicted meanwhile, and is the vbar's only one. It is refused
 * if the budget is now too small, if the graph streams and weights were edited since, or if on the
 * plain memory path they have moved. */
PAGER_API pager_status pager_pin_graph(pager_graph* graph, void* stream, pager_lease** lease);

/* Ends its scope too, and fails as that does with PAGER_ERROR_BUSY. NULL is ignored. */
PAGER_API pager_status pager_graph_destroy(pager_graph* graph);

#ifdef __cplusplus
}
#endif

#endif /* PAGER_PAGER_H_ */
