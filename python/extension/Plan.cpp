#include "Plan.h"

#include "CallOptions.h"
#include "Profile.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <optional>

namespace readkv::python {
namespace {

using namespace nb::literals;

/// A readkv_cache, with the owners of what it points to.
struct PagedCache {
  readkv_cache getView(const Device &device, Access access) const {
    const auto getOptionalView = [&](const std::optional<Array> &array, const char *name) {
      return device.getView(array ? &*array : nullptr, name);
    };
    return {profile.handle.get(), device.getView(&pages, "pages", access),
            getOptionalView(pageTable, "page_table"), getOptionalView(lengths, "lengths"),
            getOptionalView(starts, "starts")};
  }

  Profile profile;
  Array pages;
  std::optional<Array> pageTable;
  std::optional<Array> lengths;
  std::optional<Array> starts;
};

/// reader, budget, query_block, mask, slots, rope and depth_rule.
using Variant = std::tuple<int32_t, int32_t, int32_t, bool, bool, bool, std::optional<std::string>>;

struct PlanOptions {
  PlanOptions(int32_t qHeads, int32_t kvHeads, int32_t keyDim, int32_t valueDim, int32_t keyBits,
              int32_t valueBits, bool compact, int32_t code, std::string_view dtype,
              uint32_t kernels, const Variant &variant, std::optional<size_t> workspaceLimit,
              std::optional<std::string> kernelDir)
      : kernelDir(std::move(kernelDir)) {
    readkv_plan_options_init(&options, sizeof options);
    options.q_heads = qHeads;
    options.kv_heads = kvHeads;
    options.key_dim = keyDim;
    options.value_dim = valueDim;
    options.key_stored_bits = keyBits;
    options.value_stored_bits = valueBits;
    options.compact = compact;
    options.dtype = parseDtype(dtype);
    options.kernels = kernels;
    options.code = static_cast<readkv_code>(code);
    int32_t reader = 0, budget = 0;
    std::tie(reader, budget, options.query_block, options.mask, options.slots, options.rope,
             depthRule) = variant;
    options.depth_rule = depthRule ? depthRule->c_str() : nullptr;
    options.reader = static_cast<readkv_reader>(reader);
    options.budget = static_cast<readkv_budget>(budget);
    options.workspace_limit = workspaceLimit.value_or(options.workspace_limit);
    options.kernel_dir = this->kernelDir ? this->kernelDir->c_str() : nullptr;
  }
  PlanOptions(const PlanOptions &) = delete;
  PlanOptions &operator=(const PlanOptions &) = delete;

  std::optional<std::string> kernelDir;
  std::optional<std::string> depthRule;
  readkv_plan_options options{};
};

class Plan {
public:
  Plan(std::shared_ptr<Device> owner, const PlanOptions &options)
      : device(std::move(owner)), plan(createHandle(readkv_plan_create, readkv_plan_destroy,
                                                    device->getHandle().get(), &options.options)) {}

  const readkv_plan *get() const { return plan.get(); }

  size_t computeWorkspaceSize(uint32_t kernels, int64_t batch, int64_t tokens, int64_t tableWidth,
                              const Scalars &scalars, int64_t totalTokens) const {
    const readkv_attend_options options = createAttendOptions(scalars, totalTokens);
    size_t bytes = 0;
    checkStatus(
        readkv_plan_workspace_size(get(), kernels, batch, tokens, tableWidth, &options, &bytes));
    return bytes;
  }

  void append(const PagedCache &paged, const Array &keyArray, const Array &valueArray,
              Stream stream, const Array *counts, const Array *cos, const Array *sin,
              bool interleaved, const Array *slots, const Array *workspace) const {
    const readkv_cache cache = paged.getView(*device, Access::Write);
    const readkv_array keys = device->getView(&keyArray, "keys");
    const readkv_array values = device->getView(&valueArray, "values");
    readkv_append_options options = createAppendOptions(*device, cos, sin, interleaved);
    options.counts = device->getView(counts, "counts");
    options.slots = device->getView(slots, "slots");
    const readkv_execution execution = device->createExecution(workspace, stream);
    checkStatus(callWithoutGil(readkv_append, get(), &cache, &keys, &values, &options, &execution));
  }

  void attend(const PagedCache &paged, const Array &queryArray, const Array &outputArray,
              const Scalars &scalars, int64_t totalTokens, Stream stream, const Array *sinks,
              const Array *alibi, const Array *mask, const Array *queryStarts, const Array *lse,
              const Array *keyDepths, const Array *valueDepths, const Array *bitsRead,
              const Array *pageKeyDepths, const Array *workspace) const {
    const readkv_cache cache = paged.getView(*device, Access::Read);
    const readkv_array queries = device->getView(&queryArray, "queries");
    const readkv_array output = device->getView(&outputArray, "output", Access::Write);
    readkv_attend_options options = createAttendOptions(scalars, totalTokens);
    setArrays(options, *device,
              {sinks, alibi, mask, lse, keyDepths, valueDepths, bitsRead, pageKeyDepths});
    options.query_starts = device->getView(queryStarts, "query_starts");
    const readkv_execution execution = device->createExecution(workspace, stream);
    checkStatus(
        callWithoutGil(readkv_attend, get(), &cache, &queries, &output, &options, &execution));
  }

  void merge(const Array &firstOutput, const Array &firstLse, const Array &secondOutput,
             const Array &secondLse, const Array &output, const Array *lse, Stream stream,
             const Array *workspace) const {
    const readkv_attention first{device->getView(&firstOutput, "out_a"),
                                 device->getView(&firstLse, "lse_a")};
    const readkv_attention second{device->getView(&secondOutput, "out_b"),
                                  device->getView(&secondLse, "lse_b")};
    const readkv_attention merged{device->getView(&output, "out", Access::Write),
                                  device->getView(lse, "lse", Access::Write)};
    const readkv_execution execution = device->createExecution(workspace, stream);
    checkStatus(callWithoutGil(readkv_merge, get(), &first, &second, &merged, &execution));
  }

  void dequantize(const PagedCache &paged, int32_t bits, const Array &keyArray,
                  const Array &valueArray, Stream stream, const Array *workspace) const {
    const readkv_cache cache = paged.getView(*device, Access::Read);
    const readkv_array keys = device->getView(&keyArray, "keys", Access::Write);
    const readkv_array values = device->getView(&valueArray, "values", Access::Write);
    const readkv_execution execution = device->createExecution(workspace, stream);
    checkStatus(callWithoutGil(readkv_dequantize, get(), &cache, bits, &keys, &values, &execution));
  }

private:
  readkv_attend_options createAttendOptions(const Scalars &scalars, int64_t totalTokens) const {
    readkv_attend_options options;
    readkv_attend_options_init(get(), &options, sizeof options);
    setScalars(options, scalars);
    options.total_tokens = totalTokens;
    return options;
  }

  std::shared_ptr<Device> device;
  Handle<readkv_plan> plan;
};

} // namespace

void bindPlan(nb::module_ &module) {
  nb::class_<PagedCache>(module, "PagedCache")
      .def(nb::init<const Profile &, const Array &, std::optional<Array>, std::optional<Array>,
                    std::optional<Array>>(),
           "profile"_a, "pages"_a, "page_table"_a.none(), "lengths"_a.none(), "starts"_a.none());

  nb::class_<PlanOptions>(module, "PlanOptions")
      .def(nb::init<int32_t, int32_t, int32_t, int32_t, int32_t, int32_t, bool, int32_t,
                    std::string_view, uint32_t, const Variant &, std::optional<size_t>,
                    std::optional<std::string>>(),
           "q_heads"_a, "kv_heads"_a, "key_dim"_a, "value_dim"_a, "key_stored_bits"_a,
           "value_stored_bits"_a, "compact"_a, "code"_a, "dtype"_a, "kernels"_a, "variant"_a,
           "workspace_limit"_a.none(), "kernel_dir"_a.none());

  nb::class_<Plan>(module, "Plan")
      .def(nb::init<std::shared_ptr<Device>, const PlanOptions &>(), "device"_a, "options"_a)
      .def_prop_ro("page_tokens",
                   [](const Plan &self) { return readkv_plan_page_tokens(self.get()); })
      .def_prop_ro("page_bytes",
                   [](const Plan &self) { return readkv_plan_page_bytes(self.get()); })
      .def_prop_ro("code", [](const Plan &self) { return int{readkv_plan_code(self.get())}; })
      .def_prop_ro("layout_id", [](const Plan &self) { return readkv_plan_layout_id(self.get()); })
      .def("describe", [](const Plan &self) { return readkv_plan_describe(self.get()); })
      .def("workspace_size", &Plan::computeWorkspaceSize, "kernels"_a, "batch"_a, "tokens"_a,
           "table_width"_a, "scalars"_a, "total_tokens"_a)
      .def("append", &Plan::append, "cache"_a, "keys"_a, "values"_a, "stream"_a,
           "counts"_a = nb::none(), "cos"_a = nb::none(), "sin"_a = nb::none(),
           "interleaved"_a = false, "slots"_a = nb::none(), "workspace"_a = nb::none())
      .def("attend", &Plan::attend, "cache"_a, "queries"_a, "output"_a, "scalars"_a,
           "total_tokens"_a, "stream"_a, "sinks"_a = nb::none(), "alibi"_a = nb::none(),
           "mask"_a = nb::none(), "query_starts"_a = nb::none(), "lse"_a = nb::none(),
           "key_depths"_a = nb::none(), "value_depths"_a = nb::none(), "bits_read"_a = nb::none(),
           "page_key_depths"_a = nb::none(), "workspace"_a = nb::none())
      .def("merge", &Plan::merge, "out_a"_a, "lse_a"_a, "out_b"_a, "lse_b"_a, "out"_a,
           "lse"_a.none(), "stream"_a, "workspace"_a = nb::none())
      .def("dequantize", &Plan::dequantize, "cache"_a, "bits"_a, "keys"_a, "values"_a, "stream"_a,
           "workspace"_a = nb::none());

  module.def(
      "compile",
      [](const char *target, const PlanOptions &options, const char *directory) {
        checkStatus(readkv_compile(target, &options.options, directory));
      },
      "target"_a, "options"_a, "directory"_a, nb::call_guard<nb::gil_scoped_release>());

  module.attr("APPEND") = int{READKV_KERNEL_APPEND};
  module.attr("ATTEND") = int{READKV_KERNEL_ATTEND};
  module.attr("DEQUANTIZE") = int{READKV_KERNEL_DEQUANTIZE};
  module.attr("MERGE") = int{READKV_KERNEL_MERGE};
  module.attr("ADAPTIVE") = int{READKV_READER_ADAPTIVE};
  module.attr("RESTRICTED") = int{READKV_READER_RESTRICTED};
  module.attr("FULL") = int{READKV_READER_FULL};
  module.attr("TOLERANCE") = int{READKV_READER_TOLERANCE};
  module.attr("DEFAULT_TOLERANCE") = READKV_DEFAULT_TOLERANCE;
  module.attr("CODE_AUTO") = int{READKV_CODE_AUTO};
  module.attr("CODE_UNIFORM") = int{READKV_CODE_UNIFORM};
  module.attr("CODE_LLOYD") = int{READKV_CODE_LLOYD};
  module.attr("BUDGET_SPLIT") = int{READKV_BUDGET_SPLIT};
  module.attr("BUDGET_HEAD") = int{READKV_BUDGET_HEAD};
  module.attr("BUDGET_POOLED") = int{READKV_BUDGET_POOLED};
  module.attr("MAX_TOKENS") = READKV_MAX_TOKENS;
  module.attr("MAX_RECENT") = READKV_MAX_RECENT;
  module.attr("MAX_ROWS") = READKV_MAX_ROWS;
}

} // namespace readkv::python
