// Parallel loops on OpenMP that propagate exceptions to the caller and can be interrupted.
//
// Short loops, and loops on oversubscribed cores, use fewer threads than requested. If
// PCANET_FORCE_THREADS=1 is in the environment when the module is loaded, every loop uses all
// requested threads for which it has tasks. Tests set it, so that small inputs run in parallel.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "function_ref.hpp"
#include "index.hpp"

namespace pcanet {

// Returns OpenMP's maximum thread count, or 1 in a build without OpenMP.
int GetDefaultThreadCount();

// Prevents a forked child process from deadlocking on OpenMP threads that it did not inherit.
void InstallForkHandler();

// During the lifetime of this object, its thread calls `check` between tasks, at most every 100 ms.
// `check` throws an exception to cancel the computation.
class InterruptScope {
 public:
  explicit InterruptScope(void (*check)());
  ~InterruptScope();
  // Calls `check` if it is due, and throws if another task of the enclosing parallel loop has
  // failed. Long tasks call this periodically.
  static void CheckInterrupt();
};

// Calls body(task, thread) for each task in [0, n_tasks). Tasks start in order.
void ParallelFor(Index n_tasks, int n_threads, FunctionRef<void(Index, int)> body);

// Calls prepare, commit and finish for each task, with the commits serialized in task order. This
// makes a reduction, or the layout of ragged output, independent of the thread count.
void ParallelInOrder(
    Index n_tasks, int n_threads, FunctionRef<void(Index, int)> prepare,
    FunctionRef<void(Index, int)> commit, FunctionRef<void(Index, int)> finish = [](Index, int) {});

// Calls body(begin, end, thread) on ranges that cover [0, n_items), where one item takes about
// `cycles` clock cycles. Less than kMinTaskCycles of total work runs on one thread.
void ParallelRanges(Index n_items, Index cycles, int n_threads,
                    FunctionRef<void(Index, Index, int)> body);

// The minimum duration of a task, in clock cycles, that amortizes waking a thread.
inline constexpr Index kMinTaskCycles = 100'000;

// Returns the number of threads, in [1, n_threads], that each get at least kMinTaskCycles of
// `cycles`.
int LimitThreadCount(double cycles, int n_threads);

// The part of PerThread that does not depend on its type, so that it is compiled only once.
class PerThreadBase {
 protected:
  PerThreadBase(int n_threads, std::function<void*()> create, void (*destroy)(void*));
  PerThreadBase(const PerThreadBase&) = delete;
  ~PerThreadBase();
  void* GetItem(int thread);

 private:
  std::vector<void*> items_;
  std::function<void*()> create_;
  void (*destroy_)(void*);
};

// One instance of T for each thread, which that thread constructs on first use. The constructor
// arguments are held by reference.
template <class T>
class PerThread : private PerThreadBase {
 public:
  template <class... Args>
  explicit PerThread(int n_threads, const Args&... args)
      : PerThreadBase(
            n_threads, [&args...]() -> void* { return new T(args...); },
            [](void* item) { delete static_cast<T*>(item); }) {}

  T& operator[](int thread) { return *static_cast<T*>(GetItem(thread)); }
};

}  // namespace pcanet
