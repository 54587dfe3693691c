// Plans, their codes and the calls on a cache.
#include "api/Boundary.h"
#include "plan/Blocks.h"
#include "plan/Code.h"
#include "plan/Geometry.h"
#include "profile/Rates.h"
#include "store/KernelDirectory.h"

using namespace readkv;

namespace {

Call createCall(const readkv_cache *cache, const readkv_execution *execution) {
  const readkv_cache &checked = requireNonNull(cache, "cache");
  return {checked, requireNonNull(checked.profile, "cache.profile"),
          requireNonNull(execution, "execution")};
}

readkv_attend_options resolveAttendOptions(const readkv_attend_options *options, const Plan &plan) {
  return options ? resolveOptions(options, plan.getAttendDefaults()) : plan.getAttendDefaults();
}

} // namespace

int32_t readkv_code_get_digit_bits(readkv_code code) { return getDigitBits(code); }

readkv_status readkv_resolve_code(readkv_code code, readkv_bit_pair stored_bits,
                                  int32_t token_scales, readkv_code *resolved) {
  return translateExceptions([&] {
    checkStoredBits("stored_bits", stored_bits);
    requireNonNull(resolved, "resolved") = resolveCode(code, stored_bits, token_scales != 0);
  });
}

int32_t readkv_reader_get_min_bits(readkv_reader reader, readkv_code code) {
  return getMinReadBits(reader, code);
}

int32_t readkv_get_max_query_block(int32_t group_size) { return getMaxQueryBlock(group_size); }

readkv_status readkv_code_get_page_tokens(readkv_code code, const char *device_kind,
                                          int64_t *page_tokens) {
  return translateExceptions([&] {
    requireRange<int>("code", code, READKV_CODE_UNIFORM, READKV_CODE_LLOYD);
    const std::string_view kind = &requireNonNull(device_kind, "device_kind");
    require(kind == "cpu" || kind == "cuda", R"(device_kind must be "cpu" or "cuda", but is "{}")",
            kind);
    requireNonNull(page_tokens, "page_tokens") = getPageTokens(code, kind == "cpu");
  });
}

void readkv_plan_options_init(readkv_plan_options *options, size_t size) {
  initOptions(options, size, getPlanDefaults());
}

readkv_status readkv_plan_create(readkv_device *device, const readkv_plan_options *options,
                                 readkv_plan **plan) {
  return translateExceptions([&] {
    readkv_plan *&result = resetOutput(plan, "plan");
    result = new readkv_plan(*requireNonNull(device, "device").store,
                             resolveOptions(options, getPlanDefaults()));
  });
}

void readkv_plan_destroy(readkv_plan *plan) { delete plan; }

int64_t readkv_plan_page_tokens(const readkv_plan *plan) {
  return plan ? plan->getLayout().pageTokens : 0;
}

int64_t readkv_plan_page_bytes(const readkv_plan *plan) {
  return plan ? plan->getLayout().pageBytes : 0;
}

readkv_code readkv_plan_code(const readkv_plan *plan) {
  return plan ? plan->getLayout().code : READKV_CODE_AUTO;
}

int32_t readkv_plan_get_key_channel_bits(const readkv_plan *plan, int32_t channel) {
  return plan && channel >= 0 ? plan->getLayout().keys.getItemBits(channel) : 0;
}

const char *readkv_plan_layout_id(const readkv_plan *plan) {
  return plan ? plan->getLayout().id.c_str() : "";
}

const char *readkv_plan_describe(const readkv_plan *plan) {
  return plan ? plan->getDescription().c_str() : "";
}

readkv_status readkv_plan_workspace_size(const readkv_plan *plan, uint32_t kernels, int64_t batch,
                                         int64_t tokens, int64_t table_width,
                                         const readkv_attend_options *attend, size_t *bytes) {
  return translateExceptions([&] {
    const Plan &self = requireNonNull(plan, "plan");
    requireNonNull(bytes, "bytes") = self.computeWorkspaceSize(
        kernels, {batch, tokens, table_width}, resolveAttendOptions(attend, self));
  });
}

readkv_status readkv_compile(const char *target, const readkv_plan_options *options,
                             const char *directory) {
  return translateExceptions([&] {
    for (const nlohmann::json &kernel :
         createKernelRequests(resolveOptions(options, getPlanDefaults())))
      compileToDirectory(&requireNonNull(directory, "directory"), kernel,
                         &requireNonNull(target, "target"));
  });
}

void readkv_append_options_init(readkv_append_options *options, size_t size) {
  initOptions(options, size, readkv_append_options{});
}

readkv_status readkv_append(const readkv_plan *plan, const readkv_cache *cache,
                            const readkv_array *keys, const readkv_array *values,
                            const readkv_append_options *options,
                            const readkv_execution *execution) {
  return translateExceptions([&] {
    const AppendKernel &kernel = requireNonNull(plan, "plan").getAppendKernel();
    const Call call = createCall(cache, execution);
    if (isRecorded(call.profile.fittedBits))
      checkFittedBits(call.profile.fittedBits, plan->getStoredBits());
    kernel.run(call, requireNonNull(keys, "keys"), requireNonNull(values, "values"),
               options ? resolveOptions(options, {}) : readkv_append_options{});
  });
}

void readkv_attend_options_init(const readkv_plan *plan, readkv_attend_options *options,
                                size_t size) {
  initOptions(options, size, plan ? plan->getAttendDefaults() : readkv_attend_options{});
}

readkv_status readkv_attend(const readkv_plan *plan, const readkv_cache *cache,
                            const readkv_array *queries, const readkv_array *output,
                            const readkv_attend_options *options,
                            const readkv_execution *execution) {
  return translateExceptions([&] {
    const AttendKernel &kernel = requireNonNull(plan, "plan").getAttendKernel();
    kernel.run(createCall(cache, execution), requireNonNull(queries, "queries"),
               requireNonNull(output, "output"), resolveAttendOptions(options, *plan));
  });
}

readkv_status readkv_merge(const readkv_plan *plan, const readkv_attention *first,
                           const readkv_attention *second, const readkv_attention *merged,
                           const readkv_execution *execution) {
  return translateExceptions([&] {
    const MergeKernel &kernel = requireNonNull(plan, "plan").getMergeKernel();
    kernel.run(requireNonNull(first, "first"), requireNonNull(second, "second"),
               requireNonNull(merged, "merged"), requireNonNull(execution, "execution"));
  });
}

readkv_status readkv_dequantize(const readkv_plan *plan, const readkv_cache *cache, int32_t bits,
                                const readkv_array *keys, const readkv_array *values,
                                const readkv_execution *execution) {
  return translateExceptions([&] {
    const DequantizeKernel &kernel = requireNonNull(plan, "plan").getDequantizeKernel();
    kernel.run(createCall(cache, execution), bits, requireNonNull(keys, "keys"),
               requireNonNull(values, "values"));
  });
}

readkv_status readkv_export_blocks(const readkv_plan *plan, const readkv_array *pages,
                                   const readkv_array *spans, const readkv_blocks *blocks) {
  return translateExceptions([&] {
    exportBlocks(requireNonNull(plan, "plan").getLayout(), requireNonNull(pages, "pages"),
                 requireNonNull(spans, "spans"), requireNonNull(blocks, "blocks"));
  });
}

readkv_status readkv_import_blocks(const readkv_plan *plan, const readkv_blocks *blocks,
                                   const readkv_array *pages) {
  return translateExceptions([&] {
    importBlocks(requireNonNull(plan, "plan").getLayout(), requireNonNull(blocks, "blocks"),
                 requireNonNull(pages, "pages"));
  });
}
