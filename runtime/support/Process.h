// Process-wide state: environment variables and fork handling.
#pragma once

#include <mutex>
#include <optional>
#include <string>

namespace readkv {

/// An empty variable counts as unset.
std::optional<std::string> getEnvironmentVariable(const char *name);

/// The number of forks between the loading of this library and this process. Unlike getpid, it
/// costs no system call.
unsigned getForkDepth();

/// For short critical sections. No other thread holds it during a fork, so a child can take it.
std::mutex &getForkSafeMutex();

/// For long critical sections, which may run concurrently: a fork on another thread waits until
/// every ForkBlocker is destroyed. It must not be created while getForkSafeMutex is held.
class ForkBlocker {
public:
  ForkBlocker();
  ForkBlocker(const ForkBlocker &) = delete;
  ~ForkBlocker();
};

} // namespace readkv
