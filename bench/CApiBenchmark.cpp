// Times the C API on the CPU. docs/commands.md describes the method.
#include "ColdCacheLayer.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <tuple>

namespace {

constexpr int64_t kShortTokenCount = 2048, kLongTokenCount = 32768;
constexpr RatePair kFourBitRates{4, 4};

/// Google Benchmark calls a function many times, so the latest layer is cached.
ColdCacheLayer &getLayer(int64_t tokenCount) {
  static std::optional<ColdCacheLayer> layer;
  if (!layer || layer->getTokenCount() != tokenCount) {
    int64_t evictionBytes = 256 << 20;
    for (const auto &cache : benchmark::CPUInfo::Get().caches)
      evictionBytes = std::max(evictionBytes, int64_t{2} * cache.size);
    layer.emplace(tokenCount, evictionBytes);
  }
  return *layer;
}

/// Validation takes far longer than a call, so it runs once for each benchmark, after the first
/// run.
double validateOnce(ColdCacheLayer &layer, RatePair rates, int64_t appendedTokenCount = 0) {
  static std::map<std::tuple<int64_t, double, double, int64_t>, double> errors;
  const auto [entry, isNew] = errors.try_emplace(
      {layer.getTokenCount(), rates.keyBits, rates.valueBits, appendedTokenCount});
  if (isNew)
    entry->second = layer.validateOutput(rates);
  return entry->second;
}

int64_t countScalars(int64_t tokenCount) { return 2 * kKVHeads * tokenCount * kDim; }

void benchmarkAttend(benchmark::State &state) {
  ColdCacheLayer &layer = getLayer(state.range(0));
  const RatePair rates{double(state.range(1)), double(state.range(2))};
  for ([[maybe_unused]] auto step : state)
    layer.attend(rates);
  const double bytes =
      countScalars(layer.getTokenCount()) * (rates.keyBits + rates.valueBits) / 2 / 8;
  state.SetBytesProcessed(state.iterations() * bytes);
  state.counters["error_percent"] = 100 * validateOnce(layer, rates);
}

void benchmarkAppend(benchmark::State &state) {
  ColdCacheLayer &layer = getLayer(state.range(0));
  const int64_t count = state.range(1);
  for ([[maybe_unused]] auto step : state)
    layer.append(count);
  state.counters["scalars"] = {double(countScalars(count)),
                               benchmark::Counter::kIsIterationInvariantRate};
  validateOnce(layer, kFourBitRates, count);
}

/// With no query, a call validates its arguments and returns.
void benchmarkOverhead(benchmark::State &state) {
  ColdCacheLayer &layer = getLayer(kShortTokenCount);
  for ([[maybe_unused]] auto step : state)
    layer.attend(kFourBitRates, 0);
}

/// Uses wall-clock time, because worker threads do part of each call.
benchmark::internal::Benchmark *registerBenchmark(const char *name,
                                                  void (*function)(benchmark::State &)) {
  return benchmark::RegisterBenchmark(name, function)->UseRealTime()->Unit(benchmark::kMicrosecond);
}

} // namespace

int main(int argc, char **argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv))
    return 2;
  registerBenchmark("overhead", benchmarkOverhead)->Unit(benchmark::kNanosecond);
  for (int64_t tokenCount : {kShortTokenCount, kLongTokenCount}) {
    registerBenchmark("attend", benchmarkAttend)
        ->ArgNames({"tokens", "key_bits", "value_bits"})
        ->Args({tokenCount, 4, 4})
        ->Args({tokenCount, 3, 1});
    registerBenchmark("append", benchmarkAppend)
        ->ArgNames({"tokens", "new"})
        ->Args({tokenCount, tokenCount == kShortTokenCount ? 1 : tokenCount});
  }
  const size_t count = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return count == 0;
} catch (const std::exception &error) {
  std::fprintf(stderr, "readkv-bench: error: %s\n", error.what());
  return 1;
}
