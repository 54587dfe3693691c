// The state behind the exported functions: the devices, each with its primary context.
#pragma once

#include "Error.h"
#include "driver/Chip.h"
#include "machine/Statistics.h"
#include "program/Module.h"

#include <array>
#include <functional>
#include <mutex>

#define PTXSIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace ptxsim {

/// Maps opaque handles to objects. Handles are never reused, so a stale handle is detected.
template <class Object>
class HandleTable {
public:
  template <class... Arguments>
  void *add(Arguments &&...arguments) {
    void *handle = reinterpret_cast<void *>(next += 16);
    objects.try_emplace(handle, std::forward<Arguments>(arguments)...);
    return handle;
  }
  Object &operator[](void *handle) {
    const auto found = objects.find(handle);
    if (found == objects.end())
      throw Error(Status::InvalidHandle);
    return found->second;
  }
  void remove(void *handle) {
    if (!objects.erase(handle))
      throw Error(Status::InvalidHandle);
  }
  auto begin() { return objects.begin(); }
  auto end() { return objects.end(); }

private:
  inline static uintptr_t next = 0x1000;
  std::map<void *, Object> objects;
};

struct Function {
  const Kernel *kernel;
  uint32_t maxDynamicSharedBytes;
};

struct LoadedModule {
  LoadedModule(const syntax::Module &source, GlobalMemory &memory) : module(source, memory) {}

  Module module;
  std::map<std::string, void *> functions;
};

/// A launch, copy or fill, with copies of its arguments.
using StreamOperation = std::function<void()>;
using Graph = std::vector<StreamOperation>;

struct Capture {
  Graph graph;
  bool invalidated = false;
};

struct Stream {
  bool blocking; ///< Whether it waits for the legacy stream.
  std::optional<Capture> capture;
};

/// Null and the handles 1 (legacy) and 2 (per-thread) are default streams.
inline bool isDefaultStream(void *stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

struct Event {
  bool timed;
  bool recorded = false;
};

/// The resources of a context, which its last release destroys.
struct Resources {
  std::map<uint64_t, GlobalMemory::Handle> allocations;
  HandleTable<LoadedModule> modules;
  HandleTable<Function> functions;
  HandleTable<Stream> streams;
  HandleTable<Event> events;
  HandleTable<Graph> graphs;
  HandleTable<Graph> executables;

  /// Validates the handle. Null unless the stream is being captured.
  Capture *findCapture(void *stream);
  /// Runs `operation` immediately, or records it if the stream is being captured.
  void submit(void *stream, const StreamOperation &operation);
  /// For a call that is illegal during capture: invalidates every active capture, and then throws.
  void requireNoCapture();
};

struct Context {
  int referenceCount = 0;
  Resources resources;
};

/// The contexts that a thread has pushed. It has no destructor, so exit handlers can use it.
struct ContextStack {
  Context *top() const { return depth > 0 ? entries[depth - 1] : nullptr; }

  std::array<Context *, 64> entries;
  size_t depth;
};

struct Driver {
  /// Reads the environment at first use. Never destroyed: callers free resources in exit handlers.
  static Driver &get();
  static ContextStack &getContextStack();
  /// The resources of the current context, which must exist.
  static Resources &getResources() { return getContextStack().top()->resources; }

  static constexpr int kMaxDevices = 2;

  std::mutex mutex;
  const Chip *chip;
  int version;
  uint64_t seed;
  uint64_t instructionLimit;
  int deviceCount;
  bool isStub;
  bool checksGlobalRaces;

  std::optional<int> initializingPid; ///< A process id, as a forked child may not use CUDA.
  GlobalMemory memory;
  std::array<Context, kMaxDevices> contexts; ///< A context's handle is its address.

  Statistics statistics;
  AddressRange watchedRange;
  std::map<std::string, int> injectedErrors;

private:
  Driver();
};

enum class Precondition { None, Initialized, Context };

/// The wrapper of every driver function: locks, counts the call, checks `precondition`, runs `body`
/// and translates any exception to a CUresult.
int runDriverCall(const char *name, Precondition precondition,
                  const std::function<void(Driver &)> &body) noexcept;

inline int runResourceCall(const char *name, const std::function<void(Resources &)> &body) {
  return runDriverCall(name, Precondition::Context,
                       [&](Driver &) { body(Driver::getResources()); });
}

inline void require(bool condition, Status errorStatus = Status::InvalidValue) {
  if (!condition)
    throw Error(errorStatus);
}

/// An output parameter, which must not be null.
template <class T>
T &requireOutput(T *pointer) {
  require(pointer != nullptr);
  return *pointer;
}

/// Copies as much of `text` as fits, with a terminator.
void copyString(std::string_view text, char *buffer, size_t capacity);

} // namespace ptxsim
