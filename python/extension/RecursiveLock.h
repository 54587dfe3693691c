// A threading.RLock that the extension can also acquire, without a call into Python.
#pragma once

#include "Status.h"

#include <chrono>
#include <mutex>

namespace readkv::python {

class RecursiveLock {
public:
  /// Needs the GIL. While it waits, it releases the GIL and runs signal handlers.
  void lock() {
    constexpr std::chrono::milliseconds kSignalInterval{50};
    for (bool isLocked = mutex.try_lock(); !isLocked;) {
      if (PyErr_CheckSignals() != 0)
        throw nb::python_error();
      const nb::gil_scoped_release release;
      isLocked = mutex.try_lock_for(kSignalInterval);
    }
  }
  void unlock() { mutex.unlock(); }

  static void bind(nb::module_ &module) {
    nb::class_<RecursiveLock>(module, "RecursiveLock")
        .def(nb::init<>())
        .def("__enter__", &RecursiveLock::lock)
        .def("__exit__", [](RecursiveLock &self, const nb::args &) { self.unlock(); });
  }

private:
  std::recursive_timed_mutex mutex;
};

} // namespace readkv::python
