#include "parallel.hpp"

#include <chrono>
#include <cstdlib>
#include <string_view>
#include <thread>

#ifdef _OPENMP
#include <omp.h>
#include <pthread.h>
#include <time.h>
#endif

namespace pcanet {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPollInterval = std::chrono::milliseconds(100);
thread_local void (*interrupt_check)() = nullptr;
thread_local Clock::time_point next_poll;
thread_local const std::atomic<bool>* team_failed = nullptr;  // set inside a parallel loop
// True in a forked child whose OpenMP runtime still counts the threads of the parent.
[[maybe_unused]] bool is_forked_child = false;

const bool is_thread_count_forced = [] {
  const char* value = std::getenv("PCANET_FORCE_THREADS");
  return value != nullptr && std::string_view(value) == "1";
}();

#ifdef _OPENMP
// On oversubscribed cores, a thread can wait milliseconds to be scheduled, which delays the whole
// loop. If a loop's wall time exceeds twice its CPU time by over kMaxDelay, the calling thread runs
// its loops serially for 20 times that excess, up to kMaxSerialPeriod.
constexpr auto kMaxDelay = std::chrono::milliseconds(1), kMaxSerialPeriod = 100 * kMaxDelay;
thread_local Clock::time_point serial_until;

int64_t GetThreadCpuNanoseconds() {
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

void RunInTeam(Index first_task, Index n_tasks, int n_threads, FunctionRef<void(Index, int)> body) {
  std::atomic<Index> next_task = first_task;
  std::atomic<bool> failed = false;
  std::atomic<int64_t> cpu_nanoseconds = 0;
  std::exception_ptr error;
  const Clock::time_point start = Clock::now();
#pragma omp parallel num_threads(n_threads)
  {
    const int64_t cpu_start = GetThreadCpuNanoseconds();
    team_failed = &failed;
    try {
      for (Index task; (task = next_task++) < n_tasks; InterruptScope::CheckInterrupt())
        body(task, omp_get_thread_num());
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    team_failed = nullptr;
    cpu_nanoseconds += GetThreadCpuNanoseconds() - cpu_start;
  }
  if (error) std::rethrow_exception(error);
  const Clock::time_point end = Clock::now();
  const Clock::duration delay = end - start - std::chrono::nanoseconds(2 * cpu_nanoseconds);
  if (delay > kMaxDelay && !is_thread_count_forced)
    serial_until = end + std::min<Clock::duration>(20 * delay, kMaxSerialPeriod);
}
#endif

}  // namespace

int GetDefaultThreadCount() {
#ifdef _OPENMP
  return is_forked_child ? 1 : omp_get_max_threads();
#else
  return 1;
#endif
}

int LimitThreadCount(double cycles, int n_threads) {
  if (is_thread_count_forced) return n_threads;
  return int(std::clamp<double>(cycles / kMinTaskCycles, 1, n_threads));
}

void InstallForkHandler() {
#if defined(KMP_VERSION_MAJOR)
  // LLVM's runtime cannot be restarted safely, and scikit-learn disables its fork handler.
  pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });
#elif defined(_OPENMP)
  pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
#endif
}

InterruptScope::InterruptScope(void (*check)()) {
  interrupt_check = check;
  next_poll = Clock::now() + kPollInterval;
}

InterruptScope::~InterruptScope() { interrupt_check = nullptr; }

void InterruptScope::CheckInterrupt() {
  if (team_failed != nullptr && *team_failed)
    throw std::exception();  // the first error is reported
  if (interrupt_check == nullptr || Clock::now() < next_poll) return;
  next_poll = Clock::now() + kPollInterval;
  interrupt_check();
}

PerThreadBase::PerThreadBase(int n_threads, std::function<void*()> create, void (*destroy)(void*))
    : items_(n_threads), create_(std::move(create)), destroy_(destroy) {}

PerThreadBase::~PerThreadBase() {
  for (void* item : items_) destroy_(item);
}

void* PerThreadBase::GetItem(int thread) {
  if (items_[thread] == nullptr) items_[thread] = create_();
  return items_[thread];
}

void ParallelFor(Index n_tasks, [[maybe_unused]] int n_threads,
                 FunctionRef<void(Index, int)> body) {
  for (Index task = 0; task < n_tasks; ++task, InterruptScope::CheckInterrupt()) {
#ifdef _OPENMP
    const int team_size = int(std::min<Index>(n_threads, n_tasks - task));
    if (team_size > 1 && !is_forked_child && Clock::now() >= serial_until) {
      return RunInTeam(task, n_tasks, team_size, body);
    }
#endif
    body(task, 0);
  }
}

void ParallelInOrder(Index n_tasks, int n_threads, FunctionRef<void(Index, int)> prepare,
                     FunctionRef<void(Index, int)> commit, FunctionRef<void(Index, int)> finish) {
  std::atomic<Index> next_commit = 0;
  ParallelFor(n_tasks, n_threads, [&](Index task, int thread) {
    prepare(task, thread);
    while (next_commit != task) {
      InterruptScope::CheckInterrupt();  // throws if an earlier task has failed
      std::this_thread::yield();
    }
    commit(task, thread);
    ++next_commit;
    finish(task, thread);
  });
}

void ParallelRanges(Index n_items, Index cycles, int n_threads,
                    FunctionRef<void(Index, Index, int)> body) {
  // Long ranges keep the threads on different memory pages of the output.
  constexpr Index kRangesPerThread = 8, kMaxRangeCycles = 200 * kMinTaskCycles;
  cycles = std::max<Index>(cycles, 1);
  const Index balanced_size =
      std::min(CeilDiv(n_items, kRangesPerThread * n_threads), CeilDiv(kMaxRangeCycles, cycles));
  const Index min_size = is_thread_count_forced ? 1 : CeilDiv(kMinTaskCycles, cycles);
  const Index size = std::max(balanced_size, min_size);
  ParallelFor(CeilDiv(n_items, size), n_threads, [&](Index task, int thread) {
    body(task * size, std::min(n_items, (task + 1) * size), thread);
  });
}

}  // namespace pcanet
