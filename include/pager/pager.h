/** @file
 * libpager runs a model whose weights do not fit in device memory. A #pager_model describes
 * tensors. A #pager_t owns one device and one budget. Opening a model on a pager gives a
 * #pager_vbar, whose weights you pin, use on a stream, and unpin.
 *
 * **Errors.** A call that fails returns a status other than #PAGER_OK, changes nothing, and leaves
 * one line in pager_error_message(). No call aborts, exits or throws.
 *
 * **Threads.** Any call may come from any thread at any time, except that a handle must not be in
 * use while it is closed, and a model must not be in use while it is changed. Only models and
 * plans survive `fork()`. In the child, to close, unpin or free anything else does nothing, and to
 * use it fails.
 *
 * **Structs.** Zero the struct, set `struct_size` to its `sizeof`, and fill in what you need: zero
 * is always the default. Set `struct_size` also in a struct that a call fills in. Later versions
 * only append fields.
 *
 * **Waiting.** A call that waits usually waits only for the work that uses the memory in question.
 * The driver frees some memory only once the whole device is idle, so these may wait for all work
 * on the device:
 *
 * - pager_destroy().
 * - On the "plain" memory path, the calls that pager_memory_path() lists, and a pin that fails.
 * - When RAM for the models is short (see pager_options::host_budget) or the driver locks no more,
 *   the calls that need locked RAM to be given back first: pager_vbar_open(), a pin to write,
 *   whatever makes an edit permanent (see pager_vbar_set_edit()), pager_capture_begin(), and
 *   pager_experts_load() or the first pin of experts.
 * - The first pager_capture_begin(), and the load or first pin of experts, since they load the
 *   library's kernels. */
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

/** @defgroup errors Errors
 * @{ */

/** What a call returns. pager_error_message() has the details of a failure. */
typedef enum pager_status {
  PAGER_OK = 0,                     /**< The call succeeded. */
  PAGER_ERROR_INVALID_ARGUMENT = 1, /**< An argument is NULL, out of range, or makes no sense. */
  PAGER_ERROR_NOT_FOUND = 2,        /**< There is no such file, or no such tensor. */
  PAGER_ERROR_BAD_FILE = 3,         /**< A file is truncated, damaged, or not a model. */
  /** A model's file was written to while it was open. Close the vbar, and open the model anew. */
  PAGER_ERROR_FILE_CHANGED = 4,
  /** A file could not be read or written, or a callback of yours returned an error. */
  PAGER_ERROR_IO = 5,
  PAGER_ERROR_NO_DEVICE = 6, /**< The device is not there, or cannot page. */
  /** The budget cannot hold what must be in memory at once. The message says how much that is. */
  PAGER_ERROR_BUDGET_TOO_SMALL = 7,
  /** Something is in the way for now, such as other leases or a program that is writing to a
   * model's file. Try again once that has ended. */
  PAGER_ERROR_BUSY = 8,
  /** The device or the host has no more memory, whatever the budget. */
  PAGER_ERROR_OUT_OF_MEMORY = 9,
  /** No free range of virtual addresses is large enough for the model. */
  PAGER_ERROR_OUT_OF_ADDRESSES = 10,
  PAGER_ERROR_DEVICE = 11, /**< A driver call failed. The device is still usable. */
  /** The device is no longer usable, as after a kernel has faulted. Only statistics, unpin, unload
   * and close still work. */
  PAGER_ERROR_DEVICE_LOST = 12,
  /** A transfer made no progress for pager_options::stall_seconds. The call can be repeated. */
  PAGER_ERROR_STALLED = 13,
  /** The debugging mode `PAGER_CHECK=1` found a weight that differs from its source. */
  PAGER_ERROR_WRONG_BYTES = 14,
  /** This cannot be done on this device or in this state, or this version does not know a flag or a
   * field that is set. */
  PAGER_ERROR_UNSUPPORTED = 15,
  /** libpager has a bug, or a callback of yours threw an exception. */
  PAGER_ERROR_INTERNAL = 16
} pager_status;

/** Returns why this thread's last failed call failed. Valid until its next failure. */
PAGER_API const char* pager_error_message(void);

/** @} */

/** @defgroup handles Handles
 * @{ */

/** A list of tensors, and of where their bytes come from. pager_model_open() and
 * pager_model_create() make one, and pager_model_destroy() frees it. */
typedef struct pager_model pager_model;

/** A prediction of how models would run. pager_plan_create() makes one, and pager_plan_destroy()
 * frees it. */
typedef struct pager_plan pager_plan;

/** A pager: one device, and one budget of its memory. pager_create() makes one, and pager_destroy()
 * frees it. */
typedef struct pager_t pager_t;

/** A model that is open on a pager, with its range of device addresses. pager_vbar_open() makes
 * one, and pager_vbar_close() frees it. */
typedef struct pager_vbar pager_vbar;

/** A hold on some weights, which keeps them on the device for the work of one stream. A pin such as
 * pager_pin() makes one, and pager_unpin() ends and frees it. */
typedef struct pager_lease pager_lease;

/** What the pager keeps about one CUDA graph that reads a vbar. pager_capture_begin() makes one,
 * and pager_graph_destroy() frees it. */
typedef struct pager_graph pager_graph;

/** @} */

/** @defgroup text The version and units
 * @{ */

/** Returns the library's version, such as "0.1.0". The string is never freed. */
PAGER_API const char* pager_version(void);

/** Reads a size into `bytes`. `text` is plain bytes, powers of 1024 ("8GiB", "8g", "512m"), powers
 * of 1000 ("7.5 GB"), or a percentage of `whole` ("50%"). If `whole` is 0, a percentage is
 * refused. */
PAGER_API pager_status pager_parse_size(const char* text, uint64_t whole, uint64_t* bytes);

/** Reads a rate: "25GB/s", "25 GiB/s" or plain bytes a second. It refuses what could mean bits,
 * such as "25Gb/s". */
PAGER_API pager_status pager_parse_rate(const char* text, double* bytes_per_second);

/** Reads a time: "100ms", "1.5s", "250us", "2min" or plain seconds. */
PAGER_API pager_status pager_parse_duration(const char* text, double* seconds);

/** @} */

/** @defgroup models Models: what the tensors are, and where their bytes come from
 * @{ */

/** Your function that supplies a tensor's bytes. It writes `bytes` bytes of the tensor, starting at
 * `offset` in it, to `out`, and returns 0; any other value is a read error. `user` is
 * pager_tensor::read_user.
 *
 * It runs on the pager's threads, several at once, must give the same bytes every time, and must
 * not call the pager. */
typedef int (*pager_read_fn)(void* user, uint64_t offset, void* out, uint64_t bytes);

/** Marks an embedding table, of which a step reads only a few rows. Wherever the device can read it
 * in host memory, no device memory is set aside for it at first; see #PAGER_PIN_ROWS. */
#define PAGER_TENSOR_TABLE 1u

/** Marks the experts of a mixture, of which you pin only those that the router chose, with
 * pager_pin_ranges(). They are cached in small pages, by how often they are used. If one tensor
 * stacks several experts, give it its shape. */
#define PAGER_TENSOR_ROUTED 2u

/** One tensor, and the source of its bytes, which is exactly one of `path`, `memory` and `read`.
 * Memory and callbacks must stay valid and unchanged until every vbar of the model is closed. */
typedef struct pager_tensor {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  const char* name;   /**< Its name, which must be unique in the model. */
  /** The weight that it belongs to. Tensors with the same weight name, such as a quantized matrix
   * and its scales, are pinned together. NULL means `name`. */
  const char* weight_name;
  /** Its element type as its file names it, such as "BF16" or "Q4_K". This guides packing, and
   * nothing is converted. Under any other name, or NULL, it packs less well. */
  const char* dtype;
  /** Its dimensions, outermost first. They are a label: `bytes` alone gives the size. */
  const int64_t* shape;
  uint32_t rank;  /**< The number of dimensions in `shape`. */
  uint32_t flags; /**< 0, #PAGER_TENSOR_TABLE or #PAGER_TENSOR_ROUTED. */
  uint64_t bytes; /**< Its size in bytes. */
  /** What its device address is a multiple of: a power of two up to 4096. 0 means 512. */
  uint64_t alignment;
  /** How many bytes after the tensor read as zero, for kernels that read past its end. */
  uint64_t tail_padding;

  const char* path;   /**< The file that holds its bytes. */
  uint64_t offset;    /**< Where it starts in the file at `path`. */
  const void* memory; /**< Host memory of yours that holds its bytes. */
  pager_read_fn read; /**< A function of yours that supplies its bytes. */
  void* read_user;    /**< Passed to `read`. */
} pager_tensor;

/** One weight: a group of tensors that are pinned together. */
typedef struct pager_weight {
  size_t struct_size;      /**< Set it to the `sizeof` of this struct. */
  const char* name;        /**< The `weight_name` of its tensors. */
  const uint32_t* tensors; /**< The numbers of its tensors. */
  uint32_t tensor_count;   /**< The length of `tensors`. */
  uint32_t flags;          /**< 0, #PAGER_TENSOR_TABLE or #PAGER_TENSOR_ROUTED. */
  uint64_t bytes;          /**< The size of its tensors together. */
} pager_weight;

/** The totals of a model. */
typedef struct pager_model_info {
  size_t struct_size;    /**< Set it to the `sizeof` of this struct. */
  uint32_t tensor_count; /**< How many tensors it has, numbered from 0. */
  uint32_t weight_count; /**< How many weights it has, numbered from 0. */
  uint64_t bytes;        /**< The size of all its tensors together. */
} pager_model_info;

/** Makes a model from the headers of a safetensors or GGUF file, an index of such files, or a
 * folder. No weight is read. Weights are numbered in their order of use, as guessed from their
 * names. */
PAGER_API pager_status pager_model_open(const char* path, pager_model** model);

/** Makes an empty model, for pager_model_add_tensor(). */
PAGER_API pager_status pager_model_create(pager_model** model);

/** Declares a tensor, copying its strings and shape. `index` and `weight` receive the numbers of
 * the tensor and of its weight, and may be NULL. Both count from 0 as they first appear, so
 * declare tensors in their order of use.
 *
 * On the device, a tensor with an alignment of 1 begins where the last tensor of its weight ends,
 * so that pieces from several places can make up one array. */
PAGER_API pager_status pager_model_add_tensor(pager_model* model, const pager_tensor* tensor,
                                              uint32_t* index, uint32_t* weight);

/** Declares the weights that one step pins, in order. By default a step is taken to pin each once,
 * by number. The order affects speed only, and the pager corrects it from the pins that it
 * sees. */
PAGER_API pager_status pager_model_set_order(pager_model* model, const uint32_t* weights,
                                             size_t count);

/** Fills `info` with the model's totals. */
PAGER_API pager_status pager_model_get_info(const pager_model* model, pager_model_info* info);

/** Fills `tensor` with the tensor numbered `index`. The pointers in it are valid until the model is
 * changed or destroyed. */
PAGER_API pager_status pager_model_get_tensor(const pager_model* model, uint32_t index,
                                              pager_tensor* tensor);

/** Fills `weight` with the weight numbered `index`. The pointers in it are valid until the model is
 * changed or destroyed. */
PAGER_API pager_status pager_model_get_weight(const pager_model* model, uint32_t index,
                                              pager_weight* weight);

/** Finds a tensor by name, or fails with #PAGER_ERROR_NOT_FOUND. `index` and `weight` receive the
 * numbers of the tensor and of its weight, and may be NULL. */
PAGER_API pager_status pager_model_find_tensor(const pager_model* model, const char* name,
                                               uint32_t* index, uint32_t* weight);

/** Returns what was odd in the model's files, such as a choice between two checkpoints: one line
 * for each `index` from 0, and then NULL. Valid until the model is changed or destroyed. */
PAGER_API const char* pager_model_warning(const pager_model* model, size_t index);

/** Fails with #PAGER_ERROR_FILE_CHANGED if one of the model's files has changed since the model
 * opened it. It is for code that reads those files itself. */
PAGER_API pager_status pager_model_check_files(const pager_model* model);

/** Frees the model. Vbars that were opened from it stay valid. NULL is ignored. */
PAGER_API void pager_model_destroy(pager_model* model);

/** @} */

/** @defgroup plans Plans: whether models fit, and how long a step takes
 * @{ */

/** Says that pager_plan_options::memory is all of a card's memory, which must also hold the KV
 * cache, the reserve and the headroom. Without it, that is a budget for weights alone. */
#define PAGER_PLAN_WHOLE_CARD 1u

/** Says that the models share the budget, and take turns step by step. This is the default unless
 * one of them is a diffusers pipeline. */
#define PAGER_PLAN_TOGETHER 2u

/** Says that the models run one after another, each with the whole budget. This is the default if
 * one of them is a diffusers pipeline. */
#define PAGER_PLAN_IN_TURN 4u

/** Means zero bytes in the `ram`, `reserve` or `headroom` of a plan's options, where 0 means the
 * default. */
#define PAGER_PLAN_NOTHING UINT64_MAX

/** The machine and the workload to plan for. */
typedef struct pager_plan_options {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  /** The device, named as in pager_options::device. If `memory` is given, a GPU need not be
   * present. */
  const char* device;
  /** Each device's budget in bytes. With none, this machine's free memory is read, and taken for a
   * whole card. */
  const uint64_t* memory;
  size_t device_count; /**< The length of `memory`, up to 64. */
  /** The time of a step without paging: one for all models, or one for each, where each component
   * of a pipeline counts as a model. With none it is unknown. */
  const double* compute_seconds;
  size_t compute_count; /**< The length of `compute_seconds`. */
  double link_rate;     /**< Bytes a second from host to device. 0 means 25e9. */
  double disk_rate;     /**< Bytes a second from the disk. 0 means unknown. */
  /** Bytes of RAM available on the host. 0 chooses from this machine's RAM and cgroup limits. */
  uint64_t ram;
  /** Tokens in the KV cache, for each sequence. 0 means 4096, or the model's limit if that is
   * less. */
  uint64_t context;
  uint64_t batch; /**< How many sequences run at once. 0 means 1. */
  /** Bytes of a whole card that are set aside for activations. 0 means an eighth, up to 1 GiB. */
  uint64_t reserve;
  /** Bytes of a whole card that are left free. 0 means a sixteenth, up to 512 MiB. */
  uint64_t headroom;
  /** #PAGER_PLAN_WHOLE_CARD, and at most one of #PAGER_PLAN_TOGETHER and #PAGER_PLAN_IN_TURN. */
  uint64_t flags;
  uint64_t host_budget; /**< As pager_options::host_budget. 0 chooses from `ram`. */
  /** For a mixture of experts, the fraction of lookups that miss the expert cache, up to 1.
   * `compute_seconds` is then the time of one token. 0 means unknown. */
  double miss_rate;
} pager_plan_options;

/** The main figures of a plan, over all models and devices. A step is one step of each model. If
 * the models do not fit, the bytes of a step are 0 and its time is infinite. */
typedef struct pager_forecast {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  uint32_t fits;      /**< 1 if every device's budget is large enough, else 0. */
  /** 0 if something is unknown and left out of these figures. pager_plan_json() says what. */
  uint32_t complete;
  uint64_t model_bytes;          /**< The size of all weights. */
  uint64_t budget_bytes;         /**< The device memory that there is for weights. */
  uint64_t minimum_budget_bytes; /**< The smallest budget that works. */
  /** The budget from which paging adds at most 2% to a step. `UINT64_MAX` if the compute time is
   * unknown. */
  uint64_t no_cost_budget_bytes;

  uint64_t resident_bytes;          /**< Device memory for the weights that stay there. */
  uint64_t ring_bytes;              /**< Device memory in which the others take turns. */
  uint64_t streamed_bytes_per_step; /**< What is copied to the device in every step. */
  /** The time of a step once paging has settled. It is a lower bound if the compute time, or a disk
   * rate that matters, is unknown. */
  double step_seconds;

  uint64_t packed_bytes; /**< Device memory for weights in packed form. */
  /** Locked RAM for copies of embedding tables and of weights that stream. */
  uint64_t pinned_copy_bytes;
  uint64_t decoded_bytes_per_step; /**< What the device unpacks in every step. */
  /** What the CPU must copy into locked RAM in every step, before the device can take it. */
  uint64_t staged_bytes_per_step;
  /** The speed of a single language model, over its whole batch. 0 means unknown. */
  double tokens_per_second;
} pager_forecast;

/** Predicts what a pager would do with these `count` models. Not fitting is an answer, not an
 * error. It opens the device briefly if it must read its free memory, or see which device "auto"
 * means. The plan keeps nothing of the models. */
PAGER_API pager_status pager_plan_create(const pager_model* const* models, size_t count,
                                         const pager_plan_options* options, pager_plan** plan);

/** Fills `forecast` with the plan's main figures. */
PAGER_API pager_status pager_plan_get_forecast(const pager_plan* plan, pager_forecast* forecast);

/** Returns the whole plan, as `pagerctl plan --json` prints it: each model, device and block, every
 * assumption, and what is unknown. Later versions only add keys. Valid as long as the plan. */
PAGER_API const char* pager_plan_json(const pager_plan* plan);

/** Frees the plan. NULL is ignored. */
PAGER_API void pager_plan_destroy(pager_plan* plan);

/** @} */

/** @defgroup pagers Pagers: one device, one hard budget
 * @{ */

/** How serious a message is. */
typedef enum pager_log_level {
  PAGER_LOG_DEBUG = 0,   /**< Detail for finding a fault. */
  PAGER_LOG_INFO = 1,    /**< What the pager has found or chosen. */
  PAGER_LOG_WARNING = 2, /**< Something is odd or slow, and work goes on. */
  PAGER_LOG_ERROR = 3    /**< Something has failed. */
} pager_log_level;

/** Your logger. It receives the messages of every level, on any thread, one at a time. `user` is
 * pager_options::log_user. It must not call the pager. */
typedef void (*pager_log_fn)(void* user, pager_log_level level, const char* message);

/** A pager_options::pinning_budget of zero bytes. The CPU then copies every read through a small
 * locked buffer. */
#define PAGER_NO_PINNING UINT64_MAX

/** A budget of whatever the device has free, less a headroom; see pager_set_headroom(). Unless one
 * is set, the headroom is an eighth of what is free now. It is at least 1 GiB, or a quarter of
 * what is free if that is less. */
#define PAGER_BUDGET_AUTO UINT64_MAX

/** The settings of a pager. Only `budget` is required. Environment variables such as
 * `PAGER_HOST_BUDGET` override some of them. */
typedef struct pager_options {
  size_t struct_size; /**< Set it to the `sizeof` of this struct. */
  /** "host" for the CPU, "cuda", "cuda:N", "hip", "hip:N", or a GPU's UUID ("GPU-1a2b...", or a
   * start of it). NULL or "auto" means a GPU, of a driver that the process has loaded if there is
   * one, else the host. */
  const char* device;
  /** The most bytes of device memory that the pager takes, or #PAGER_BUDGET_AUTO. */
  uint64_t budget;
  /** The most bytes of models to lock in RAM, from where the device copies them directly, or
   * #PAGER_NO_PINNING. 0 means `host_budget` if that is set, and otherwise chooses from RAM and
   * cgroup limits. */
  uint64_t pinning_budget;
  /** Your `CUcontext`, which must outlive the pager. NULL means the device's primary context. */
  void* context;
  /** Your logger. With NULL, warnings and errors go to stderr. */
  pager_log_fn log;
  void* log_user; /**< Passed to `log`. */
  /** How long a transfer may make no progress before a call that waits for it fails with
   * #PAGER_ERROR_STALLED. 0 means 60. */
  double stall_seconds;
  /** Forces a memory path; see pager_memory_path(). NULL or "auto" means the best that works. */
  const char* memory_path;
  /** The most bytes of RAM for the models' files, in the page cache or not, for copies of them, and
   * for what write leases wrote. What it cannot hold is read from disk. At least 1 MiB. 0 chooses
   * from RAM and cgroup limits. */
  uint64_t host_budget;
} pager_options;

/** The memory and traffic of a whole pager, or of one vbar. A running total counts from when that
 * was created or opened. */
typedef struct pager_stats {
  size_t struct_size;            /**< Set it to the `sizeof` of this struct. */
  uint64_t model_bytes;          /**< The size of the open models' tensors. */
  uint64_t budget_bytes;         /**< The pager's budget now, also for a vbar. */
  uint64_t minimum_budget_bytes; /**< The smallest that pager_set_budget() accepts. */
  uint64_t device_bytes;         /**< Device memory taken now. */
  uint64_t peak_device_bytes;    /**< The most that `device_bytes` has been. */
  uint64_t loaded_bytes;         /**< Bytes of tensors that are on the device now. */
  /** Device memory that is planned for the weights that stay there, whether or not they are
   * loaded. */
  uint64_t resident_bytes;
  uint64_t ring_bytes; /**< Device memory in which the others take turns. */
  /** What is planned to be copied to the device in every step. If the pins repeat no order to plan
   * for, it is what the last step copied. */
  uint64_t streamed_bytes_per_step;
  uint64_t pinned_host_bytes; /**< Files and copies that are locked in RAM. */
  uint64_t overlay_bytes;     /**< RAM that holds what write leases wrote. */

  /** Running total of what was copied to the device. Packed weights count at their packed size. */
  uint64_t uploaded_bytes;
  /** The part of `uploaded_bytes` that the CPU first had to copy into locked RAM. */
  uint64_t staged_bytes;
  /** Running total of pages that had not been fetched ahead when they were pinned. */
  uint64_t demand_fills;
  /** Running total of the times that device memory was created, mapped, unmapped or released. */
  uint64_t mapping_calls;
  /** Running total of the times that a caller's thread waited for the device. */
  uint64_t host_waits;

  uint64_t leases; /**< How many leases are held now. */
  /** For how long the oldest transfer that is free to run has made no progress. */
  double stalled_seconds;
  uint64_t headroom_bytes; /**< What is kept free; see pager_set_headroom(). */

  /** What pager_alloc() has given out and is not yet freed. 0 for a vbar. */
  uint64_t allocated_bytes;
  /** The part of `device_bytes` that holds those allocations, or is kept for later ones. 0 for a
   * vbar. */
  uint64_t allocator_bytes;

  uint64_t host_budget_bytes; /**< The pager's host budget, also for a vbar. */
  uint64_t host_bytes;        /**< RAM that counts against the host budget now. */
  uint64_t peak_host_bytes;   /**< The most that `host_bytes` has been. */

  /** Running total of what was read from disk because the host budget is short. */
  uint64_t disk_bytes;
  /** What write leases wrote that is on disk, and so not in `overlay_bytes`. */
  uint64_t spilled_bytes;

  /** Device memory that is planned for weights in packed form. */
  uint64_t packed_bytes;
  uint64_t decoded_bytes; /**< Running total of what the device has unpacked. */
} pager_stats;

/** Makes a pager. It tests the device, for a few milliseconds, to choose its memory path. The
 * thread's current context, or current HIP device, is left as it was, here and by every other
 * call. */
PAGER_API pager_status pager_create(const pager_options* options, pager_t** pager);

/** Frees the pager. It fails with #PAGER_ERROR_BUSY while a vbar is open or memory is allocated.
 * The driver gives locked RAM back only once the device is idle, and this call waits for that.
 * NULL is ignored. */
PAGER_API pager_status pager_destroy(pager_t* pager);

/** Returns the pager's device: "host", "cuda:N" or "hip:N". Valid as long as the pager. */
PAGER_API const char* pager_device(const pager_t* pager);

/** Returns the pager's memory path, which is how weights get their addresses on this device. Later
 * versions may add others.
 *
 * - "aliased": a tensor's address never changes, and a step maps no memory once paging has
 *   settled.
 * - "unaliased": a tensor's address never changes, but each page that streams is mapped anew, for
 *   which a pin may wait.
 * - "plain", for a device with no virtual memory: an address may change from pin to pin, and a
 *   weight takes its room whole or not at all.
 *
 * On the plain path, memory goes back to the driver in a few large chunks, once the whole device
 * is idle. Calls that change the budget, or open, unload or close a vbar, may wait for that and
 * evict the rest of a chunk. So may a pin or an allocation that follows a change of the budget, or
 * is too large for any chunk. */
PAGER_API const char* pager_memory_path(const pager_t* pager);

/** Changes the budget, to bytes or #PAGER_BUDGET_AUTO. Lowering it waits for the queued work that
 * reads the memory given up. What leases still hold goes back as they end. Below
 * pager_stats::minimum_budget_bytes it fails with #PAGER_ERROR_BUDGET_TOO_SMALL. */
PAGER_API pager_status pager_set_budget(pager_t* pager, uint64_t budget);

/** Keeps `headroom` bytes of the device free for everything else. The pager lowers its budget while
 * others take memory, and raises it again, up to what was set, when they give it back. It reads
 * the free memory every few pins. With 0, the budget stops following.
 *
 * The budget never falls below what the largest weight or a graph needs; a warning says when that
 * costs headroom. Under Windows' driver model the headroom is never less than a margin of the
 * memory that Windows grants the process. */
PAGER_API pager_status pager_set_headroom(pager_t* pager, uint64_t headroom);

/** Makes room for `bytes` of the device's memory that you are about to allocate elsewhere. The
 * budget falls so that they fit beside the headroom. If they do not fit even then, all that is not
 * pinned is given back. It waits for the work that reads the memory given up. It does nothing with
 * no headroom, or while a capture scope is open. */
PAGER_API pager_status pager_make_room(pager_t* pager, uint64_t bytes);

/** Fills `stats` for the whole pager. It never waits for the device. */
PAGER_API pager_status pager_get_stats(pager_t* pager, pager_stats* stats);

/** @} */

/** @defgroup vbars Vbars: one model on one pager
 * @{ */

/** Opens a model on a pager: reserves addresses for it, and starts to lock its files in RAM.
 * Nothing is uploaded before the first pin or pager_vbar_load(). It fails with
 * #PAGER_ERROR_BUDGET_TOO_SMALL if the budget cannot hold the largest weight. The model's warnings
 * go to the pager's log.
 *
 * A file that someone has open for writing is copied first. Once a file has changed, pins fail
 * with #PAGER_ERROR_FILE_CHANGED, except those of tensors that have been written to. */
PAGER_API pager_status pager_vbar_open(pager_t* pager, const pager_model* model, pager_vbar** vbar);

/** Waits for the queued work that reads the vbar, and frees it. It fails with #PAGER_ERROR_BUSY
 * while the vbar has a lease or a graph. NULL is ignored. */
PAGER_API pager_status pager_vbar_close(pager_vbar* vbar);

/** Sets the vbar's claim on the budget. Among vbars in use at the same time, a higher priority is
 * served first and equals share. The default is 0. An idle vbar gives way to any other. */
PAGER_API pager_status pager_vbar_set_priority(pager_vbar* vbar, int32_t priority);

/** Says how many rows of activations (tokens, pixels) a weight is multiplied with. Where that
 * differs among weights, as in diffusion transformers, the pager then times its copies for when
 * there is compute to hide them. It affects speed only, and only once the rows have stayed the
 * same for a step. */
PAGER_API pager_status pager_vbar_set_rows(pager_vbar* vbar, uint32_t weight, uint64_t rows);

/** Starts to upload the weights that are to stay on the device, in the background, and returns at
 * once. Like a pin, it takes memory from idle vbars. The next pin takes over, and reports any read
 * error. */
PAGER_API pager_status pager_vbar_load(pager_vbar* vbar);

/** Gives back the device memory of every weight that is not pinned, waiting for the work that reads
 * it. The next pin loads it again. */
PAGER_API pager_status pager_vbar_unload(pager_vbar* vbar);

/** Your function that edits tensors on the device, for pager_vbar_set_edit(). It turns their
 * sources' bytes into the edited ones, in place and alike every time, and returns 0. `addresses`
 * are the tensors', in the order in which they were named. It queues its work on `stream`; given
 * #PAGER_NO_STREAM, it finishes that before it returns.
 *
 * It runs on the thread of a pin, which fails with #PAGER_ERROR_IO if it returns anything but 0.
 * Meanwhile, other pins of these tensors fail with #PAGER_ERROR_BUSY. */
typedef int (*pager_edit_fn)(void* user, void* const* addresses, void* stream);

/** Gives tensors of one weight an edit that can be repeated, such as a LoRA, in place of any
 * earlier edit or write. A pin calls `edit` with `user` whenever it has loaded them from their
 * sources. The result stays on the device or is packed as any bytes are, and takes RAM only if it
 * streams and there is room.
 *
 * A pin of a part of these tensors takes all of them. A write lease on them, a graph, and a revert
 * or edit of only some of them first make the result permanent, as if it had been written. `user`
 * must stay valid until the vbar is closed or the tensors are reverted or edited anew. It waits
 * and fails as pager_vbar_revert() does. */
PAGER_API pager_status pager_vbar_set_edit(pager_vbar* vbar, const uint32_t* tensors, size_t count,
                                           pager_edit_fn edit, void* user);

/** Forgets all edits and writes, so that every weight has its source's bytes again. It waits for
 * the queued work on those weights, and fails with #PAGER_ERROR_BUSY while the vbar has a
 * lease. */
PAGER_API pager_status pager_vbar_revert(pager_vbar* vbar);

/** Does what pager_vbar_revert() does, for these tensors only. The others keep what was written to
 * them. */
PAGER_API pager_status pager_vbar_revert_tensors(pager_vbar* vbar, const uint32_t* tensors,
                                                 size_t count);

/** Checks that no file of the vbar, nor its packed cache, has changed. Call it once a step's work
 * has finished: #PAGER_OK then says that the work read the model as it was opened. */
PAGER_API pager_status pager_vbar_check_files(pager_vbar* vbar);

/** Fills `stats` for this vbar. It never waits for the device. */
PAGER_API pager_status pager_vbar_get_stats(pager_vbar* vbar, pager_stats* stats);

/** @} */

/** @defgroup leases Leases
 * @{ */

/** The stream to give if your engine cannot name its own. The pin then returns once the bytes are
 * on the device. End the lease with pager_unpin_after(), or with pager_unpin() when the work has
 * finished. */
#define PAGER_NO_STREAM ((void*)(intptr_t)-1)

/** A flag for a pin whose work reads only a few rows, as an embedding lookup does. The address may
 * then be of host memory that the device reads directly, and only 8-byte aligned unless the tensor
 * declares an alignment. It has no effect beside #PAGER_PIN_WRITE. */
#define PAGER_PIN_ROWS 1u

/** A flag for a pin whose work writes. No other lease may hold the same weights. What is written
 * survives eviction, in host memory that holds each such tensor whole; files and the caller's
 * memory are never written. */
#define PAGER_PIN_WRITE 2u

/** A part of a tensor. */
typedef struct pager_range {
  uint64_t tensor; /**< The tensor's number in its model. */
  uint64_t offset; /**< Where the part starts, in bytes from the tensor's start. */
  uint64_t bytes;  /**< The size of the part. */
} pager_range;

/** Brings `count` weights to the device, all or none, and gives a lease on them. Work queued on
 * `stream` from now until the unpin reads exactly these weights. `flags` is 0, #PAGER_PIN_ROWS or
 * #PAGER_PIN_WRITE.
 *
 * `stream` is a `CUstream`, `cudaStream_t` or `hipStream_t`, or #PAGER_NO_STREAM. It must live
 * until the unpin; pin and unpin the per-thread stream on one thread. On the host device it is
 * NULL, which means the calling thread.
 *
 * Any order of pins is correct. A pin may wait for a read, or for work queued before an earlier
 * unpin, but never for another lease: it fails with #PAGER_ERROR_BUSY instead. Under pagerd, a pin
 * that needs more than the daemon has granted first asks for more, for up to 5 seconds. */
PAGER_API pager_status pager_pin(pager_vbar* vbar, const uint32_t* weights, size_t count,
                                 void* stream, uint32_t flags, pager_lease** lease);

/** Does what pager_pin() does, for parts of tensors. Only bytes inside the ranges may be
 * touched. */
PAGER_API pager_status pager_pin_ranges(pager_vbar* vbar, const pager_range* ranges, size_t count,
                                        void* stream, uint32_t flags, pager_lease** lease);

/** Gives the device address of the first byte of `tensor`, which the lease must hold. The address
 * is valid for this lease only: after the unpin it may show another weight's bytes. */
PAGER_API pager_status pager_lease_address(const pager_lease* lease, uint32_t tensor,
                                           void** address);

/** Ends and frees the lease, and returns at once. Its memory is not reused until the work queued on
 * its stream so far has finished. NULL is ignored.
 *
 * If this fails the lease is still held, and the call can be repeated. The exceptions are
 * #PAGER_ERROR_DEVICE_LOST and #PAGER_ERROR_WRONG_BYTES, which end it. */
PAGER_API pager_status pager_unpin(pager_lease* lease);

/** Does what pager_unpin() does, for work that ends at `event`, a `CUevent` or `hipEvent_t` that is
 * already recorded. The event is yours again on return. */
PAGER_API pager_status pager_unpin_after(pager_lease* lease, void* event);

/** @} */

/** @defgroup graphs CUDA graphs
 * @{ */

/** Opens a capture scope, for one graph. Call it before `cuStreamBeginCapture`, after three steps
 * of the pins that the graph will have. Until the scope ends, pins to read on capturing streams
 * put their copies and events into the graph, and other pins on the vbar fail with
 * #PAGER_ERROR_BUSY. With no scope, a pin on a capturing stream fails.
 *
 * It waits for the weights that stay on the device to be loaded, and for those that stream to be
 * packed and locked in RAM. It fails with #PAGER_ERROR_UNSUPPORTED if a weight that streams would
 * still have to be copied by the CPU, or mapped, in each step. */
PAGER_API pager_status pager_capture_begin(pager_vbar* vbar, pager_graph** graph);

/** Ends the capture scope. Call it after `cuStreamEndCapture` and `cuGraphInstantiate`.
 * #PAGER_ERROR_BUSY means that a lease of the capture is still held; after any other failure the
 * graph can only be destroyed. */
PAGER_API pager_status pager_capture_end(pager_graph* graph);

/** Gives a lease for launching the graph: launch it only between this and pager_unpin(), on
 * `stream`. The lease brings back all that the graph needs, whatever ran or was evicted meanwhile,
 * and is the vbar's only one.
 *
 * It is refused if the budget is now too small, if the graph streams and weights were edited since
 * the capture, or if on the plain memory path they have moved. */
PAGER_API pager_status pager_pin_graph(pager_graph* graph, void* stream, pager_lease** lease);

/** Frees the graph's handle. It first ends the capture scope if that is open, and so fails with
 * #PAGER_ERROR_BUSY while a lease of the capture is held. NULL is ignored. */
PAGER_API pager_status pager_graph_destroy(pager_graph* graph);

/** @} */

#ifdef __cplusplus
}
#endif

#endif /* PAGER_PAGER_H_ */
