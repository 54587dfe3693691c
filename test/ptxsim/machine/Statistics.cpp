#include "machine/Statistics.h"

namespace ptxsim {
namespace {

constexpr std::pair<const char *, uint64_t Counters::*> kFields[] = {
    {"launches", &Counters::launches},
    {"overlapped_launches", &Counters::overlappedLaunches},
    {"blocks", &Counters::blocks},
    {"instructions", &Counters::instructions},
    {"thread_instructions", &Counters::threadInstructions},
    {"global_load_sectors", &Counters::globalLoadSectors},
    {"global_store_sectors", &Counters::globalStoreSectors},
    {"shared_accesses", &Counters::sharedAccesses},
    {"shared_bank_conflicts", &Counters::sharedBankConflicts},
    {"copy_waits", &Counters::copyWaits},
    {"copy_bytes_at_waits", &Counters::copyBytesAtWaits},
    {"watched_load_sectors", &Counters::watchedLoadSectors},
};

/// Keys are PTX or C identifiers, which need no escaping.
class JsonObject {
public:
  void add(const std::string &key, uint64_t value) { addText(key, std::to_string(value)); }
  void add(const std::string &key, const JsonObject &value) { addText(key, value.toString()); }
  std::string toString() const { return "{" + members + "}"; }

private:
  void addText(const std::string &key, const std::string &value) {
    members += (members.empty() ? "\"" : ", \"") + key + "\": " + value;
  }

  std::string members;
};

JsonObject convertToJson(const Counters &counters) {
  JsonObject object;
  for (const auto &[name, field] : kFields)
    object.add(name, counters.*field);
  object.add("watched_unique_sectors", counters.watchedSectors.size());
  return object;
}

} // namespace

std::string Statistics::toJson() const {
  Counters total;
  JsonObject byKernel;
  for (const auto &[kernel, counters] : kernels) {
    for (const auto &[name, field] : kFields)
      total.*field += counters.*field;
    total.watchedSectors.insert(counters.watchedSectors.begin(), counters.watchedSectors.end());
    byKernel.add(kernel, convertToJson(counters));
  }
  JsonObject calls;
  for (const auto &[function, count] : driverCalls)
    calls.add(function, count);

  JsonObject root = convertToJson(total);
  root.add("kernels", byKernel);
  root.add("driver_calls", calls);
  return root.toString();
}

} // namespace ptxsim
