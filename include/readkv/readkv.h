/* The C API of ReadKV: attention over a progressively coded, paged KV cache.
 *
 * There are two levels. A readkv_managed_cache owns its memory and kernels, and is the shortest way
 * to a result (examples/c/quickstart.c). A readkv_plan runs the same kernels on pages, page tables
 * and workspace that the caller owns (examples/c/serve.c).
 *
 * Errors.    A function that can fail returns a status and sets the message of readkv_last_error.
 *            A call that returns READKV_INVALID_ARGUMENT has changed no cache.
 * Ownership. Each handle has one function that destroys it, which accepts NULL. A handle keeps
 *            alive the device and the profile that it uses, so handles can be destroyed in any
 *            order.
 * Threads.   Several threads can use one handle concurrently. Calls on a managed cache are
 *            serialized. Concurrent calls on a plan or a kernel need separate workspaces.
 * Options.   Initialize a struct that has a `size` with its init function, then set fields. Later
 *            releases only append fields, and use their defaults for an older, smaller struct. A
 *            struct that is larger than the library's is rejected.
 * Streams.   A `stream` is a CUstream or cudaStream_t; NULL is the default stream. GPU work is
 *            queued on it. The CPU ignores it and completes the work before the call returns.
 * Shapes.    A sequence is one entry of a batch. `n` is a call's number of tokens per sequence.
 *
 * Environment variables:
 *   READKV_CACHE_DIR    The kernel cache. Default $XDG_CACHE_HOME/readkv or ~/.cache/readkv.
 *   READKV_KERNEL_DIR   The default of readkv_plan_options.kernel_dir.
 *   READKV_NUM_THREADS  The default of readkv_device_options.threads.
 *   READKV_CPU          An LLVM CPU name to compile for instead of the host's, such as haswell.
 *   READKV_CUDA_DRIVER  A library to load instead of libcuda.so.1.
 *   READKV_DUMP_DIR     Compiles even a cached kernel, and writes the IR there after each pass.
 *   READKV_TUNING       Overrides for the schedule of attention kernels.
 */
#ifndef READKV_READKV_H
#define READKV_READKV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Status and version ---------------------------------------------------------------------- */

/* The version of this header. readkv_version gives that of the library. */
#define READKV_VERSION_MAJOR 0
#define READKV_VERSION_MINOR 2
#define READKV_VERSION_PATCH 0
#define READKV_MAKE_VERSION(major, minor, patch) ((major) * 1000000L + (minor) * 1000L + (patch))
#define READKV_VERSION_NUMBER                                                                      \
  READKV_MAKE_VERSION(READKV_VERSION_MAJOR, READKV_VERSION_MINOR, READKV_VERSION_PATCH)

typedef enum readkv_status {
  READKV_OK = 0,
  /* A shape, type, rate, index, name or workspace is invalid, or a file is damaged. */
  READKV_INVALID_ARGUMENT = 1,
  /* The compiler does not support the geometry, the target or the source. */
  READKV_COMPILE_ERROR = 2,
  /* A driver, device, CPU feature or library is missing or incompatible, or a file cannot be
   * read or written. */
  READKV_UNAVAILABLE = 3,
  READKV_OUT_OF_MEMORY = 4,
  /* The CUDA driver reported a failure. */
  READKV_DEVICE_ERROR = 5,
  READKV_INTERNAL_ERROR = 6
} readkv_status;

/* The message of this thread's latest failed call. Valid until its next failure. */
const char *readkv_last_error(void);

const char *readkv_version(void);

/* Describes this installation as a JSON object, valid until this thread's next call of this
 * function. It starts the CUDA driver, if there is one.
 *
 *   {"version", "build_id",
 *    "cpu": {"name", "features": [...], "threads"},
 *    "cuda": {"driver", "driver_version", "devices": [{"device", "name", "compute_capability",
 *             "target", "memory_bytes"}]}, or {"devices": [], "error"},
 *    "cache": {"path", "entries", "bytes"},
 *    "compiler": {"path"}, with "error" if it cannot be used} */
readkv_status readkv_info(const char **json);

/* The directory of compiled kernels and default profiles, which may not exist yet. It is "" if
 * READKV_CACHE_DIR, XDG_CACHE_HOME and HOME are all unset. Valid until this thread's next call
 * of this function.
 *
 * It holds up to 256 MiB of kernels, and evicts the least recently used. A kernel is compiled
 * again if its file is damaged or writable by another user. A read-only directory is not an
 * error. */
readkv_status readkv_get_cache_directory(const char **path);

/* ---- Devices --------------------------------------------------------------------------------- */

/* Owns the CPU's threads or refers to a CUDA context. It also holds the loaded kernels and the
 * workspace pool, so open a device once and share it. */
typedef struct readkv_device readkv_device;

/* Calls task(argument, i) once for each i in [0, count), on any threads and in any order, even one
 * after another, and returns when all have returned. */
typedef void (*readkv_parallel_for)(void *user, int32_t count, void (*task)(void *, int32_t),
                                    void *argument);

/* These apply only to the CPU. The calling thread is one of the `threads`. Idle threads spin for
 * 50 microseconds and then sleep. While they run one call, a concurrent call runs on its calling
 * thread alone. A forked child starts new threads. Kernels flush denormals and round to nearest,
 * and restore the caller's floating-point mode. */
typedef struct readkv_device_options {
  size_t size;
  /* 0 means READKV_NUM_THREADS, or else the number of CPUs that the process may run on. */
  int32_t threads;
  /* If set, ReadKV starts no threads and passes at most `threads` tasks to each call of it. */
  readkv_parallel_for parallel_for;
  void *parallel_for_user;
} readkv_device_options;

/* `size` is sizeof *options, here and in the other init functions. */
void readkv_device_options_init(readkv_device_options *options, size_t size);

/* `name` is "cpu", "cuda" or "cuda:N"; `options` may be NULL. "cuda" is the GPU of the calling
 * thread's current context, or GPU 0 if it has none. The device uses that context if it is on
 * the named GPU, and otherwise the GPU's primary context. A context that the caller created must
 * outlive the device and its handles. Each call makes the context current and then restores the
 * caller's.
 *
 * A GPU needs compute capability 8.0 and NVIDIA's driver, but no toolkit. A child that is forked
 * after its parent started CUDA gets READKV_UNAVAILABLE. */
readkv_status readkv_device_open(const char *name, const readkv_device_options *options,
                                 readkv_device **device);
void readkv_device_close(readkv_device *device);

/* "cpu" or "cuda:N". */
const char *readkv_device_name(const readkv_device *device);

/* ---- Device memory --------------------------------------------------------------------------- */

/* Uninitialized device memory, aligned to 256 bytes. NULL if `bytes` is 0. On the CPU,
 * allocations of 2 MiB or more request huge pages, which make attention faster. */
readkv_status readkv_allocate(readkv_device *device, size_t bytes, void **memory);
readkv_status readkv_free(readkv_device *device, void *memory);

typedef enum readkv_copy_direction {
  READKV_HOST_TO_DEVICE = 0,
  READKV_DEVICE_TO_HOST = 1,
  READKV_DEVICE_TO_DEVICE = 2
} readkv_copy_direction;

/* The two ranges must not overlap. Synchronize before reading what was copied to the host. */
readkv_status readkv_copy(readkv_device *device, void *destination, const void *source,
                          size_t bytes, readkv_copy_direction direction, void *stream);
readkv_status readkv_zero(readkv_device *device, void *memory, size_t bytes, void *stream);
readkv_status readkv_synchronize(readkv_device *device, void *stream);

/* ---- Arrays ---------------------------------------------------------------------------------- */

typedef enum readkv_dtype {
  READKV_F32 = 0,
  READKV_F16 = 1,
  READKV_BF16 = 2,
  READKV_I8 = 3, /* Bytes, signed or not. */
  READKV_I16 = 4,
  READKV_I32 = 5,
  READKV_I64 = 6
} readkv_dtype;

#define READKV_MAX_RANK 6

/* A view of device memory. To omit an optional array, leave all its fields zero. */
typedef struct readkv_array {
  void *data; /* The element at index 0, aligned to its size. */
  readkv_dtype dtype;
  int32_t rank;
  int64_t sizes[READKV_MAX_RANK];
  int64_t strides[READKV_MAX_RANK]; /* In elements. May be negative, and in an input zero. */
} readkv_array;

/* A dense row-major array with `rank` sizes. */
readkv_array readkv_dense_array(void *data, readkv_dtype dtype, int32_t rank, const int64_t *sizes);

/* ---- Rates ----------------------------------------------------------------------------------- */

/* The mean bits stored or read of a key's and of a value's scalars. */
typedef struct readkv_bit_pair {
  double key;
  double value;
} readkv_bit_pair;

/* The stored bits that denote compact storage. */
#define READKV_COMPACT_KEY_BITS 5.25
#define READKV_COMPACT_VALUE_BITS 4

/* Divides the mean rate `read_bits` between keys and values. Keys get `*key_lead` bits more than
 * the mean, and at most three quarters of all. If `key_lead` is NULL, they get three quarters up to
 * a rate of 2, and their lead falls linearly to 0 at 4. Bits that one side does not store go to the
 * other. */
readkv_status readkv_split_rate(double read_bits, readkv_bit_pair stored_bits,
                                const double *key_lead, readkv_bit_pair *rates);

/* ---- Profiles -------------------------------------------------------------------------------- */

/* One layer's means m and bases B, on a device. A vector x is stored as the codes of
 * B^-1 (x - m) / s. Pages must be read with the profile that wrote them. */
typedef struct readkv_profile readkv_profile;

/* The arrays are dense, in host memory, and are copied. */
typedef struct readkv_profile_options {
  size_t size;
  int32_t kv_heads;
  int32_t key_dim;
  int32_t value_dim;
  /* 1 (the default) stores a scale s with each token; 0 fixes s at 1. */
  int32_t token_scales;
  const float *key_mean;    /* [kv_heads, key_dim] */
  const float *key_basis;   /* [kv_heads, key_dim, key_dim] */
  const float *value_mean;  /* [kv_heads, value_dim] */
  const float *value_basis; /* [kv_heads, value_dim, value_dim] */
  /* The stored bits that the bases were fitted for, or zeros (the default) if unknown. If they are
   * given, readkv_append checks them as readkv_check_fitted_bits does. */
  readkv_bit_pair fitted_bits;
} readkv_profile_options;

void readkv_profile_options_init(readkv_profile_options *options, size_t size);

/* Rejects non-finite elements and singular bases. */
readkv_status readkv_profile_create(readkv_device *device, const readkv_profile_options *options,
                                    readkv_profile **profile);

/* A profile without calibration: zero means, token scales and a seeded rotation. The default
 * profile has seed 0. A seed gives the same bases in every release. */
readkv_status readkv_profile_create_rotation(readkv_device *device, int32_t kv_heads,
                                             int32_t key_dim, int32_t value_dim, uint64_t seed,
                                             readkv_profile **profile);

/* Loads one layer of a profile file. A file of a single profile has only layer 0. This reads the
 * whole file, so use a readkv_profile_file for several layers. */
readkv_status readkv_profile_load(readkv_device *device, const char *path, int32_t layer,
                                  readkv_profile **profile);
void readkv_profile_destroy(readkv_profile *profile);

/* Writes the bases of readkv_profile_create_rotation, [kv_heads, dim, dim], to host memory. */
readkv_status readkv_compute_rotation(int32_t kv_heads, int32_t key_dim, int32_t value_dim,
                                      uint64_t seed, float *key_basis, float *value_basis);

/* Rejects `stored_bits` that store fewer bits of some key channel than a profile with
 * `fitted_bits` requires, and compact storage for a profile that was not fitted for it. */
readkv_status readkv_check_fitted_bits(readkv_bit_pair fitted_bits, readkv_bit_pair stored_bits);

/* ---- Profile files --------------------------------------------------------------------------- */

/* The profiles of a model's layers and their reading policy, in host memory. */
typedef struct readkv_profile_file readkv_profile_file;

/* Reads a file of any earlier format version, and verifies its checksum. A file that cannot be read
 * gives READKV_UNAVAILABLE, and a damaged one READKV_INVALID_ARGUMENT. */
readkv_status readkv_profile_file_open(const char *path, readkv_profile_file **file);
/* The same for a file's content in memory, which is not used after the call. */
readkv_status readkv_profile_file_parse(const void *content, size_t bytes,
                                        readkv_profile_file **file);
void readkv_profile_file_close(readkv_profile_file *file);

/* The model's layers, including those without keys. */
int32_t readkv_profile_file_get_layer_count(const readkv_profile_file *file);
/* 0 for a layer that has no attention or uses another layer's keys, and otherwise 1. */
int32_t readkv_profile_file_has_layer(const readkv_profile_file *file, int32_t layer);

/* Validates a layer's tensors, and fills `options`, which must have been initialized, for
 * readkv_profile_create. Its arrays are valid as long as `file`. */
readkv_status readkv_profile_file_get_layer(const readkv_profile_file *file, int32_t layer,
                                            readkv_profile_options *options);

/* The adaptive reader's key_bits and value_bits for the mean rate `read_bits`: those that
 * calibration chose for this setting, or else readkv_split_rate's with the file's key lead. */
readkv_status readkv_profile_file_get_rates(const readkv_profile_file *file, int32_t layer,
                                            double read_bits, readkv_bit_pair stored_bits,
                                            readkv_bit_pair *rates);
/* The adaptive reader's `recent`. */
int32_t readkv_profile_file_get_recent(const readkv_profile_file *file);

/* The key rate at which a profile states each layer's logit noise. */
#define READKV_NOISE_BITS 4

/* 1 if the layer's logits are too large for keys read at `key_bits`, so that it should stay
 * uncompressed. Lower rates count as READKV_NOISE_BITS, which is also the rate to pass for the
 * tolerance reader. */
int32_t readkv_profile_file_is_sensitive(const readkv_profile_file *file, int32_t layer,
                                         double key_bits);

/* The metadata of docs/file-formats.md, as a JSON object of strings. Valid as long as `file`.
 * The runtime does not see the model, so the caller should check "model" and "positions". */
const char *readkv_profile_file_get_metadata(const readkv_profile_file *file);

#define READKV_CHECKSUM_SIZE 65 /* With the terminating null. */

/* For writers: the metadata entry "sha256" for a file's content, which need not have one yet. */
readkv_status readkv_profile_file_compute_checksum(const void *content, size_t bytes,
                                                   char checksum[READKV_CHECKSUM_SIZE]);

/* ---- Plans ----------------------------------------------------------------------------------- */

/* The kernels for one geometry on one device. Layers of that geometry can share a plan. */
typedef struct readkv_plan readkv_plan;

#define READKV_MAX_TOKENS 1048576 /* Per sequence. */
#define READKV_MAX_ROWS 65536     /* Sequences per batch. */
#define READKV_MAX_RECENT 64      /* The limit of `recent`. */

#define READKV_DEFAULT_TOLERANCE 0.01

/* Sets of standard kernels. */
enum {
  READKV_KERNEL_APPEND = 1,
  READKV_KERNEL_ATTEND = 2,
  READKV_KERNEL_DEQUANTIZE = 4,
  READKV_KERNEL_MERGE = 8,
  READKV_KERNEL_ALL = 15
};

typedef enum readkv_reader {
  /* Depths from 0 to the stored bits, chosen for each query. */
  READKV_READER_ADAPTIVE = 0,
  /* Every depth is at least readkv_reader_get_min_bits, and the values at positions 2k and 2k +
   * 1 have the same depth. It supports no mask. */
  READKV_READER_RESTRICTED = 1,
  /* All stored bits. The rates are ignored. */
  READKV_READER_FULL = 2,
  /* As many bits as each query needs to stay within an error tolerance. It requires the uniform
   * code and READKV_BUDGET_SPLIT. */
  READKV_READER_TOLERANCE = 3
} readkv_reader;

typedef enum readkv_code {
  /* Selected as by readkv_resolve_code. A plan passes 1 for `token_scales`. */
  READKV_CODE_AUTO = 0,
  /* Equal cells, in 2-bit digits. A plan stores token scales with it for any profile. Its pages
   * have the same layout on a CPU and a GPU. */
  READKV_CODE_UNIFORM = 1,
  /* The paper's code, in single bits. */
  READKV_CODE_LLOYD = 2
} readkv_code;

/* The bits that one refinement reads. Depths are multiples of it. 0 for READKV_CODE_AUTO. */
int32_t readkv_code_get_digit_bits(readkv_code code);

/* Checks that `code` supports `stored_bits` and a profile with `token_scales`. The uniform code
 * requires token scales, and stored bits that are even or compact. READKV_CODE_AUTO resolves to
 * it where possible, and otherwise to the Lloyd code, which does not support compact storage. */
readkv_status readkv_resolve_code(readkv_code code, readkv_bit_pair stored_bits,
                                  int32_t token_scales, readkv_code *resolved);

/* The lowest key_bits and value_bits of `reader`: one digit if it is restricted, and else 0. */
int32_t readkv_reader_get_min_bits(readkv_reader reader, readkv_code code);

/* The largest useful `query_block` for `group_size` query heads per KV head. */
int32_t readkv_get_max_query_block(int32_t group_size);

/* The result of readkv_plan_page_tokens, without opening a device. `device_kind` is "cpu" or
 * "cuda", and `code` is not READKV_CODE_AUTO. */
readkv_status readkv_code_get_page_tokens(readkv_code code, const char *device_kind,
                                          int64_t *page_tokens);

/* Which items share a budget. Unless it is pooled, each KV head has its own for the keys. */
typedef enum readkv_budget {
  /* The values of a split, which is a subset of the sequence's pages. Attention takes one pass. */
  READKV_BUDGET_SPLIT = 0,
  /* All the values of a KV head. */
  READKV_BUDGET_HEAD = 1,
  /* The KV heads of a query share one budget for keys and one for values. Not for the full
   * reader. */
  READKV_BUDGET_POOLED = 2
} readkv_budget;

typedef struct readkv_plan_options {
  size_t size;
  int32_t q_heads; /* A multiple of kv_heads. Only attend and merge need it. */
  int32_t kv_heads;
  int32_t key_dim;
  int32_t value_dim;
  int32_t key_stored_bits;   /* Default 8. */
  int32_t value_stored_bits; /* Default 8. */
  /* Of appended keys and values, queries and outputs: F32 (the default), F16 or BF16. */
  readkv_dtype dtype;
  /* The kernels to prepare. By default all but READKV_KERNEL_MERGE. */
  uint32_t kernels;

  /* Variants of attend. Flags are 0, the default, or 1. */
  readkv_reader reader;
  int32_t pooled; /* 1 overrides `budget` with READKV_BUDGET_POOLED. */
  /* Query tokens that share each read. Default 1; more require the full reader. */
  int32_t query_block;
  int32_t mask; /* Every call passes a mask. */
  /* Variants of append. */
  int32_t slots; /* Every call passes a slot for each token. */
  int32_t rope;  /* Every call passes `cos` and `sin`. */

  /* A launch is divided into chunks so that its workspace stays within this many bytes, unless
   * one query and KV head alone needs more. Default 256 MiB. Results are bit-identical for any
   * limit and thread count. */
  size_t workspace_limit;
  /* A directory that readkv_compile wrote. The plan loads only from there, and needs no compiler
   * library. Files that are damaged, from another build or for other options are rejected. They
   * hold executable code, so the directory must be trusted. NULL means READKV_KERNEL_DIR, if
   * that is set. */
  const char *kernel_dir;

  readkv_code code;
  readkv_budget budget;
  /* 1 overrides the stored bits with compact storage: a mean of 5.25 bits for keys, the most for
   * the first channels, and 4 for values. It requires the uniform code. The key basis should
   * order the channels by decreasing importance. */
  int64_t compact;
  /* NULL, or MLIR text with functions that change the depths which READKV_READER_ADAPTIVE reads.
   * See docs/extending.md. */
  const char *depth_rule;
} readkv_plan_options;

void readkv_plan_options_init(readkv_plan_options *options, size_t size);

/* Finds each kernel in the device's memory or the kernel cache, or compiles it with
 * libreadkv-compiler.so, which must be in the directory of libreadkv.so and from the same build.
 *
 * No call that takes a plan compiles. With the caller's workspace, none allocates or
 * synchronizes either, so the calls can be captured in a CUDA graph. A replay reads the current
 * lengths and page table; scalars, shapes and addresses are fixed. The plan and the profile must
 * outlive the graph. */
readkv_status readkv_plan_create(readkv_device *device, const readkv_plan_options *options,
                                 readkv_plan **plan);
void readkv_plan_destroy(readkv_plan *plan);

/* A page holds this many tokens of one sequence, for all KV heads, in this many opaque bytes.
 * Both are 0 for a plan that only merges. */
int64_t readkv_plan_page_tokens(const readkv_plan *plan);
int64_t readkv_plan_page_bytes(const readkv_plan *plan);

/* READKV_CODE_UNIFORM or READKV_CODE_LLOYD; READKV_CODE_AUTO for a plan that only merges. */
readkv_code readkv_plan_code(const readkv_plan *plan);

/* The bits stored of one key channel, which differ only for compact storage. 0 if `channel` is out
 * of range or the plan only merges. */
int32_t readkv_plan_get_key_channel_bits(const readkv_plan *plan, int32_t channel);

/* Plans with equal layout ids can use each other's pages. A layout may change between releases,
 * so store pages as readkv_blocks. Valid as long as the plan. */
const char *readkv_plan_layout_id(const readkv_plan *plan);

/* {"device", "kernels": {NAME: its launch data, with "origin": "compiler", "cache" or "folder"}}.
 * Valid as long as the plan. */
const char *readkv_plan_describe(const readkv_plan *plan);

/* Compiles the kernels of `options` ahead of time, with no GPU, and writes NAME.mlir, NAME.ptx
 * (NAME.bin for the host) and NAME.json for each to `directory`, which is created if necessary.
 * `target` is "host", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100" or "sm_120". PTX also loads
 * on a later GPU with enough shared memory, and host code on any CPU with its features. */
readkv_status readkv_compile(const char *target, const readkv_plan_options *options,
                             const char *directory);

/* ---- Append, attend, merge and dequantize ---------------------------------------------------- */

/* As `workspace_bytes` with a NULL `workspace`: use the device's workspace pool, which holds one
 * buffer for each stream and concurrent call. Growing a buffer allocates and synchronizes, so such
 * a call must not be captured in a CUDA graph. */
#define READKV_POOLED_WORKSPACE SIZE_MAX

/* The workspace and the stream of a call. */
typedef struct readkv_execution {
  void *workspace; /* Device memory aligned to 128 bytes. It needs no initialization. */
  size_t workspace_bytes;
  void *stream;
} readkv_execution;

/* A cache in the caller's memory. For a decode step, add the new tokens to `lengths`, assign
 * pages to them, and call readkv_append and readkv_attend. To remove tokens, lower the length or
 * raise the start. Sequences can share pages that none of them appends to.
 *
 * On the CPU, a length, start, count, offset, slot or needed page index that is out of range is
 * rejected. On a GPU the kernel checks them and stays in bounds: such a sequence reads as NaN
 * and is not written, an invalid count stores NaN as the last token, and a token with an invalid
 * slot is skipped. Memory of another GPU is rejected, but a host address is not detected. */
typedef struct readkv_cache {
  const readkv_profile *profile;
  /* I8 [pages, page_bytes], at least one page. The address and the stride between pages are
   * multiples of 64. Fresh pages need no clearing. */
  readkv_array pages;
  /* I32 [batch, table_width], at least one column. Token t of a sequence is in page
   * page_table[sequence][t / page_tokens]. Entries that a call does not need are ignored. */
  readkv_array page_table;
  /* I32 [batch]: the tokens in each sequence, including those of this call. */
  readkv_array lengths;
  /* Optional, I32 [batch]: the position of each sequence's oldest token, from 0 to its length.
   * Earlier tokens are not visible, and pages that hold only those may be freed. */
  readkv_array starts;
} readkv_cache;

typedef struct readkv_append_options {
  size_t size;
  /* Optional, I32 [batch], for a plan without `slots`: only the last counts[sequence] of the n
   * tokens are stored, as for prompts that are padded on the left. */
  readkv_array counts;
  /* I64 [batch, n], for a plan with `slots`: page * page_tokens + offset for each token, or -1
   * to skip it. Slots must be distinct, which is not checked, and the pages may hold at most
   * 2^30 tokens. The cache's page_table, lengths and starts are not used. */
  readkv_array slots;
  /* F32 [batch, n, r], with r even and at most key_dim, for a plan with `rope`: the first r
   * channels of a key become x * cos + partner(x) * sin. Channel c < r / 2 pairs with c + r / 2,
   * and the first of a pair negates its partner. */
  readkv_array cos;
  readkv_array sin;
  int32_t interleaved; /* 1 pairs channel 2k with 2k + 1 instead. */
} readkv_append_options;

void readkv_append_options_init(readkv_append_options *options, size_t size);

/* Stores `keys` and `values`, [batch, kv_heads, n, dim], as the last n tokens of each sequence.
 * A sequence of length 0 is skipped; any other length below its count is out of range. `options`
 * may be NULL. */
readkv_status readkv_append(const readkv_plan *plan, const readkv_cache *cache,
                            const readkv_array *keys, const readkv_array *values,
                            const readkv_append_options *options,
                            const readkv_execution *execution);

typedef struct readkv_attend_options {
  size_t size;
  /* Mean bits read of each scalar, from readkv_reader_get_min_bits to the stored bits, which are
   * the default. Fractions are allowed. */
  double key_bits;
  double value_bits;
  float scale;        /* Of the logits. Default 1 / sqrt(key_dim). */
  float softcap;      /* Logits become softcap * tanh(logit / softcap). 0 for none. */
  int32_t window;     /* Tokens that a query sees, including its own. 0 for all. */
  int32_t non_causal; /* 1 lets a query also see the later tokens of its sequence. */
  /* An upper bound on the tokens that are visible before the mask, summed over all queries, or 0
   * for none. With one query per sequence, the sum of the lengths is such a bound. With head
   * budgets, a GPU sizes its workspace by it, and gives NaN for queries that exceed it, also in
   * a graph replay. The CPU rejects a bound that is too low. */
  int64_t total_tokens;

  /* Optional inputs. */
  readkv_array sinks; /* F32 [q_heads]: one more logit for each head's softmax. */
  readkv_array alibi; /* F32 [q_heads]: a logit is reduced by this times the distance. */
  /* I8 [batch, q_heads, n, >= the maximum length], for a plan with `mask`: 0 hides a token.
   * Strides of 0 broadcast it. With pooled budgets, the stride of the heads must be 0. */
  readkv_array mask;
  /* I32 [sequences + 1], non-decreasing, from 0 to n, for a plan whose query_block is 1.
   * Sequence s has the queries from query_starts[s] to query_starts[s + 1], and other queries
   * see no token. `batch` is then 1 in every array of the call except the cache's. */
  readkv_array query_starts;

  /* Optional outputs. Entries of value_depths outside a query's window and sequence are not
   * written. */
  readkv_array lse;          /* F32 [batch, q_heads, n], in natural logarithms */
  readkv_array key_depths;   /* I8 [batch, n, kv_heads, key_dim] */
  readkv_array value_depths; /* I8 [batch, n, kv_heads, >= the maximum length] */
  readkv_array bits_read;    /* F32 [batch, n, kv_heads, 2]: the mean depth of keys and of values */

  /* The adaptive reader reads all stored bits of the keys of up to this many of the latest
   * tokens, within the same key_bits. From 0, the default, to READKV_MAX_RECENT. */
  int64_t recent;

  /* For READKV_READER_TOLERANCE, which ignores the rates: the RMS error of a head's output to aim
   * for, relative to the RMS of the values. Positive, and READKV_DEFAULT_TOLERANCE by default.
   * key_depths gets the depths of its first pass. */
  double tolerance;
  /* Optional output of that reader: I8 [batch, n, kv_heads, >= the pages of the longest
   * sequence, key_dim]. Entries for pages outside a query's window and sequence are not written. */
  readkv_array page_key_depths;

  /* Only for a managed cache, as in readkv_plan_options. A plan uses those that it was created
   * with. */
  readkv_reader reader;
  readkv_budget budget;
  const char *depth_rule;
} readkv_attend_options;

/* The defaults depend on the plan. */
void readkv_attend_options_init(const readkv_plan *plan, readkv_attend_options *options,
                                size_t size);

/* `queries`, [batch, q_heads, n, key_dim], belong to the last n tokens of each sequence and are
 * masked causally. `output` is [batch, q_heads, n, value_dim]. A query that sees no token gives
 * 0, and an lse of -inf. `options` may be NULL. */
readkv_status readkv_attend(const readkv_plan *plan, const readkv_cache *cache,
                            const readkv_array *queries, const readkv_array *output,
                            const readkv_attend_options *options,
                            const readkv_execution *execution);

/* Attention over some set of tokens. */
typedef struct readkv_attention {
  readkv_array output; /* [batch, q_heads, n, value_dim] */
  readkv_array lse;    /* F32 [batch, q_heads, n]. -inf means that the set is empty. */
} readkv_attention;

/* Merges attention over two sets of tokens into attention over both. The arrays of `merged` may
 * be those of either part, and its `lse` is optional. Each part had its own budget, so the
 * result equals that of one call only if all stored bits were read. */
readkv_status readkv_merge(const readkv_plan *plan, const readkv_attention *first,
                           const readkv_attention *second, const readkv_attention *merged,
                           const readkv_execution *execution);

/* Dequantizes the first `bits` bits of every code, or all of a code that has fewer, into `keys`
 * and `values`: F32 [batch, kv_heads, >= the maximum length, dim]. Entries before the start or
 * past the end of a sequence are not written. */
readkv_status readkv_dequantize(const readkv_plan *plan, const readkv_cache *cache, int32_t bits,
                                const readkv_array *keys, const readkv_array *values,
                                const readkv_execution *execution);

/* The workspace size for each of `kernels`, which also suffices for every smaller call and may
 * be 0. `batch` and `tokens` are the first and third sizes of the keys, queries or outputs;
 * `table_width` is the number of columns of the page table. Of `attend`, which may be NULL, only
 * `window`, `non_causal` and `total_tokens` are used.
 *
 * On a GPU with a tolerance, split budgets or the full reader, the size and the launches do not
 * depend on `table_width`. Otherwise they grow with it, up to the `window`. */
readkv_status readkv_plan_workspace_size(const readkv_plan *plan, uint32_t kernels, int64_t batch,
                                         int64_t tokens, int64_t table_width,
                                         const readkv_attend_options *attend, size_t *bytes);

/* ---- Managed caches -------------------------------------------------------------------------- */

/* One layer's keys and values for a batch of sequences, in pages that are allocated as needed.
 *
 * Kernels.  The first call with each dtype, query head count, reader, budget, mask or RoPE compiles
 *           or loads a kernel, as readkv_plan_create does.
 * Indices.  Token 0 of a sequence is the oldest that it holds. Padding and dropped tokens do not
 *           count in lengths, masks, value_depths or dequantized arrays.
 * Failures. A call that fails leaves the contents unchanged.
 * Streams.  Calls queue GPU work and return. They wait for the GPU only if `stream` differs from
 *           the previous call's, which must still exist; if memory is reallocated without a
 *           readkv_allocator; or to inspect tokens for an automatic profile. They must not be
 *           captured in a CUDA graph.
 * Fork.     A fork waits for running calls on CPU caches, so the child can use those caches. */
typedef struct readkv_managed_cache readkv_managed_cache;

/* Stream-ordered device memory for a cache's pages. The callbacks must not call that cache. */
typedef struct readkv_allocator {
  /* Returns memory that is aligned to 64 bytes and usable on `stream`, or NULL if there is none. */
  void *(*allocate)(void *user, size_t bytes, void *stream);
  /* Work that is queued on `stream` may still use `memory`. No other work does. */
  void (*deallocate)(void *user, void *memory, void *stream);
  void *user;
} readkv_allocator;

typedef struct readkv_managed_cache_options {
  size_t size;
  int32_t batch;     /* Sequences, from 1, the default, to READKV_MAX_ROWS. */
  int32_t value_dim; /* 0, the default, means head_dim. */
  /* Integers from 1 to 8, the default, or READKV_COMPACT_KEY_BITS and READKV_COMPACT_VALUE_BITS. */
  readkv_bit_pair stored_bits;
  readkv_code code;
  /* A profile on the cache's device, or NULL, the default, for an automatic profile.
   *
   * An automatic profile is the default rotation, with a mean for the heads whose keys or values
   * share an offset, and a whitening basis for keys that lie in few directions. Until 128 tokens
   * have been appended, the cache keeps float copies of them in host memory, and fits the profile
   * again whenever their number has doubled. The profile is then final until the cache is empty.
   * One append per 64 tokens is then inspected, and is rejected if its tokens are so far from the
   * profile that their error would triple. A fitted profile is more accurate. */
  const readkv_profile *profile;
  /* All zero, the default, for the device's own allocator. Copies of the cache use it too. */
  readkv_allocator allocator;
} readkv_managed_cache_options;

void readkv_managed_cache_options_init(readkv_managed_cache_options *options, size_t size);

/* Creates an empty cache, without compiling. `kv_heads` is at most 1024, and both dimensions are
 * multiples of 16 from 32 to 512. `options` may be NULL. */
readkv_status readkv_managed_cache_create(readkv_device *device, int32_t kv_heads, int32_t head_dim,
                                          const readkv_managed_cache_options *options,
                                          readkv_managed_cache **cache);
/* The copy has its own pages, and shares the profile and the kernels. */
readkv_status readkv_managed_cache_copy(readkv_managed_cache *cache, readkv_managed_cache **copy);
void readkv_managed_cache_destroy(readkv_managed_cache *cache);

/* Appends `keys` and `values`, [batch, kv_heads, n, dim] of F32, F16 or BF16, to every sequence.
 * `options` may be NULL. Its `counts` are in host memory, also for a GPU, and `slots` is not
 * supported. A sequence holds at most READKV_MAX_TOKENS tokens, including those that were dropped
 * from its first page. */
readkv_status readkv_managed_cache_append(readkv_managed_cache *cache, const readkv_array *keys,
                                          const readkv_array *values,
                                          const readkv_append_options *options, void *stream);

/* The defaults are the adaptive reader, split budgets and all stored bits. */
void readkv_managed_cache_attend_options_init(const readkv_managed_cache *cache,
                                              readkv_attend_options *options, size_t size);

/* As readkv_attend. NULL `options` select the full reader. `query_starts` is not supported, and
 * `total_tokens` is ignored. */
readkv_status readkv_managed_cache_attend(readkv_managed_cache *cache, const readkv_array *queries,
                                          const readkv_array *output,
                                          const readkv_attend_options *options, void *stream);

/* As readkv_dequantize. */
readkv_status readkv_managed_cache_dequantize(readkv_managed_cache *cache, int32_t bits,
                                              const readkv_array *keys, const readkv_array *values,
                                              void *stream);
/* The same for `count` tokens of one sequence, from token `first`. `keys` and `values` are F32
 * [1, kv_heads, >= count, dim]. */
readkv_status readkv_managed_cache_dequantize_range(readkv_managed_cache *cache, int32_t sequence,
                                                    int32_t first, int32_t count, int32_t bits,
                                                    const readkv_array *keys,
                                                    const readkv_array *values, void *stream);

/* The next three functions take an array of `count` integers in host memory. They free the pages
 * that no sequence needs any longer, and queue their work on the stream of the previous call. */

/* Keeps at most the first lengths[s] tokens of each sequence s. `count` must equal the batch. */
readkv_status readkv_managed_cache_crop(readkv_managed_cache *cache, const int32_t *lengths,
                                        size_t count);
/* Removes at most the first token_counts[s] tokens of each sequence s. `count` must equal the
 * batch. */
readkv_status readkv_managed_cache_drop(readkv_managed_cache *cache, const int32_t *token_counts,
                                        size_t count);
/* Sequence s becomes the old sequence sequences[s], and the batch becomes `count`. Copies of a
 * sequence share each page until one of them appends to it. */
readkv_status readkv_managed_cache_select(readkv_managed_cache *cache, const int32_t *sequences,
                                          size_t count);

/* Writes the number of tokens in each sequence to host memory. `count` must equal the batch. */
readkv_status readkv_managed_cache_get_lengths(readkv_managed_cache *cache, int32_t *lengths,
                                               size_t count);

typedef struct readkv_managed_cache_info {
  int32_t batch;
  int32_t kv_heads;
  int32_t key_dim;
  int32_t value_dim;
  readkv_bit_pair stored_bits;
  readkv_code code;
  int32_t page_tokens;
  int32_t max_length;
  int32_t max_sequence_pages; /* The most pages that one sequence uses. */
  size_t used_bytes;          /* Of the pages in use. A shared page counts once. */
  /* Of the page pool: up to an eighth more while it grows, and about half more after a crop or a
   * drop. A GPU pool is resized by copying, which briefly needs memory for both. */
  size_t reserved_bytes;
  /* 0 for the profile in the options, or for the default rotation if there was none. Each other
   * profile of this cache has a positive number of its own. */
  int64_t profile_revision;
} readkv_managed_cache_info;

/* `size` is sizeof *info. */
readkv_status readkv_managed_cache_get_info(readkv_managed_cache *cache,
                                            readkv_managed_cache_info *info, size_t size);

/* Fills `options`, which must have been initialized, with the current profile. Its arrays are in
 * host memory, and are valid until this thread's next call of this function. */
readkv_status readkv_managed_cache_get_profile(readkv_managed_cache *cache,
                                               readkv_profile_options *options);

/* A JSON array with readkv_plan_describe's object for each plan that the cache has used, from the
 * least to the most recently used. Each also has "options": its "reader", "budget" and
 * "query_block". Valid until this thread's next call of this function. */
readkv_status readkv_managed_cache_describe_plans(readkv_managed_cache *cache, const char **json);

/* The cache's memory, for a plan or a custom kernel that runs on `stream` and has the layout
 * `*layout_id`. Both results are valid until the next call that changes the cache. `starts` is
 * present only after a drop. Pass 1 for `is_written` if the kernel writes pages; an automatic
 * profile then becomes final. */
readkv_status readkv_managed_cache_get_view(readkv_managed_cache *cache, int32_t is_written,
                                            void *stream, readkv_cache *view,
                                            const char **layout_id);

/* Writes the exact codes and the profile as readkv_archive_write does. The file opens on every
 * target and in every later release. */
readkv_status readkv_managed_cache_save(readkv_managed_cache *cache, const char *path);
/* Loads a saved cache, and fails as readkv_archive_open does. Of `options`, which may be NULL, only
 * `allocator` and `profile` are used. `profile` is for a cache that was exported without one. */
readkv_status readkv_managed_cache_load(readkv_device *device, const char *path,
                                        const readkv_managed_cache_options *options,
                                        readkv_managed_cache **cache);

/* ---- Archives -------------------------------------------------------------------------------- */

/* The container of cache files: named sections, each with JSON settings and with tensors that are
 * named SECTION/NAME. Use it to keep several caches or other state in one file, or to serialize to
 * memory. docs/file-formats.md gives the format. */
typedef struct readkv_archive readkv_archive;

#define READKV_ARCHIVE_VERSION 1
/* The format and the section of readkv_managed_cache_save. */
#define READKV_CACHE_FORMAT "readkv-cache"
#define READKV_CACHE_SECTION "cache"

/* A dense row-major tensor in host memory. */
typedef struct readkv_archive_tensor {
  const char *name;
  const char *dtype; /* As safetensors names it, such as "F32", "U8" or "BOOL". */
  int32_t rank;
  const int64_t *sizes;
  const void *data;
} readkv_archive_tensor;

/* `sections` is a JSON object with the settings of each section. The tensors' `data` is not copied,
 * and must outlive the archive. */
readkv_status readkv_archive_create(const char *sections, const readkv_archive_tensor *tensors,
                                    size_t count, readkv_archive **archive);

/* Verifies the format, version and checksum of a file, and keeps it open to read tensors on demand.
 * A damaged file gives READKV_INVALID_ARGUMENT. A file that cannot be read gives
 * READKV_UNAVAILABLE and sets errno, which is 0 if that status has another cause. */
readkv_status readkv_archive_open(const char *path, const char *format, readkv_archive **archive);
void readkv_archive_destroy(readkv_archive *archive);

/* Replaces the file at `path` atomically, and keeps its permissions. If that fails, the previous
 * file remains, the status is READKV_UNAVAILABLE and errno is set. */
readkv_status readkv_archive_write(const readkv_archive *archive, const char *path,
                                   const char *format);

/* The JSON object of the sections' settings. Valid as long as `archive`. */
const char *readkv_archive_get_sections(const readkv_archive *archive);
/* All tensors, in order of name. Valid as long as `archive`. `data` is NULL for an opened file. */
const readkv_archive_tensor *readkv_archive_get_tensors(const readkv_archive *archive,
                                                        size_t *count);
/* Copies a tensor to host memory. `bytes` must equal its size. */
readkv_status readkv_archive_read_tensor(const readkv_archive *archive, const char *name,
                                         void *destination, size_t bytes);

/* Creates an archive that owns a copy of the cache, as the section READKV_CACHE_SECTION. Tokens
 * that were cropped or dropped are not included. */
readkv_status readkv_managed_cache_export(readkv_managed_cache *cache, int32_t include_profile,
                                          readkv_archive **archive);
/* As readkv_managed_cache_load, from one section of an archive. */
readkv_status readkv_managed_cache_import(readkv_device *device, const readkv_archive *archive,
                                          const char *section,
                                          const readkv_managed_cache_options *options,
                                          readkv_managed_cache **cache);

/* ---- Portable blocks ------------------------------------------------------------------------- */

#define READKV_BLOCK_TOKENS 128

/* Stored codes in a layout that is the same for every target and release. A page of a plan holds
 * page_tokens / READKV_BLOCK_TOKENS consecutive blocks. A code's first bit is its most significant,
 * and codes are packed at their stored width from the low end of each byte. */
typedef struct readkv_blocks {
  /* I8 [blocks, kv_heads, 16 * the bits stored of a key]: for each channel, its tokens' codes. */
  readkv_array key_codes;
  /* I8 [blocks, kv_heads, 16 * the bits stored of a value]: for each token, its channels' codes. */
  readkv_array value_codes;
  /* I16 [blocks, kv_heads, READKV_BLOCK_TOKENS]: the bits of each token's bfloat16 scale. */
  readkv_array key_scales;
  readkv_array value_scales;
} readkv_blocks;

/* Convert between `pages`, I8 [pages, page_bytes], and all their blocks. Every array is dense and
 * in host memory, also for a GPU's plan. `spans`, I32 [blocks, 2], gives the start and the end of
 * the tokens to export from each block; the other tokens become zeros. */
readkv_status readkv_export_blocks(const readkv_plan *plan, const readkv_array *pages,
                                   const readkv_array *spans, const readkv_blocks *blocks);
readkv_status readkv_import_blocks(const readkv_plan *plan, const readkv_blocks *blocks,
                                   const readkv_array *pages);

/* ---- Custom kernels -------------------------------------------------------------------------- */

typedef struct readkv_kernel readkv_kernel;

/* One positional argument: an array, or, if `array` is NULL, a scalar, which is converted to the
 * parameter's type. An integer parameter takes only whole numbers that fit. */
typedef struct readkv_argument {
  const readkv_array *array;
  double scalar;
} readkv_argument;

/* Compiles `source`, MLIR text with one kernel function in the readkv dialect, or finds it in the
 * kernel cache. */
readkv_status readkv_kernel_create(readkv_device *device, const char *source,
                                   readkv_kernel **kernel);
void readkv_kernel_destroy(readkv_kernel *kernel);

/* The kernel's launch data (docs/kernel-abi.md) as JSON, with its "origin". It lists the
 * "arguments" and, if the kernel uses a cache, the "layout". Valid as long as the kernel. */
const char *readkv_kernel_describe(const readkv_kernel *kernel);

/* The workspace size for a launch with arguments of these sizes: at most 256 MiB, unless one
 * work item alone needs more. */
readkv_status readkv_kernel_workspace_size(const readkv_kernel *kernel,
                                           const readkv_argument *arguments, size_t count,
                                           size_t *bytes);

/* Checks each argument's type, rank, alignment, and static sizes and strides, and runs the
 * kernel. The caller must ensure that dynamic sizes agree with each other as the kernel's ops
 * require. */
readkv_status readkv_kernel_launch(const readkv_kernel *kernel, const readkv_argument *arguments,
                                   size_t count, const readkv_execution *execution);

#ifdef __cplusplus
}
#endif

#endif /* READKV_READKV_H */
