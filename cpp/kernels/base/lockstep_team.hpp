// Splits each of many short, sequential steps between several threads.
//
// A step calls gather(step, part, n_parts) for each part, then decide(step, n_parts), then
// apply(step, part, n_parts) for each part. The leader thread runs the steps alone, as one part,
// until all followers have started, and again once waiting has made the team slower than one
// thread, as on an oversubscribed machine. The three functions must not throw.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "index.hpp"

namespace pcanet {

class LockstepTeam {
 public:
  explicit LockstepTeam(int size) : size_(size), gathered_steps_(size) {}

  template <class Gather, class Decide, class Apply>
  void RunLeader(Index n_steps, Gather gather, Decide decide, Apply apply) {
    Index step = 0;
    const auto run_serially = [&] { gather(step, 0, 1), decide(step, 1), apply(step, 0, 1); };
    const auto is_complete = [&] { return size_ > 1 && n_active_followers_ == size_ - 1; };
    for (; step < n_steps && !is_complete(); ++step) run_serially();

    if (step < n_steps) {
      const auto start = Clock::now();
      Clock::duration wait_time = {};
      first_shared_step_ = step;
      while (step < end_shared_step_) {
        gather(step, 0, size_);
        const auto wait_start = Clock::now();
        WaitUntil([&] { return HaveFollowersGathered(step); });
        const Clock::duration work_time = wait_start - start - wait_time;
        wait_time += Clock::now() - wait_start;
        decide(step, size_);
        if (step + 1 == n_steps || wait_time > (size_ - 1) * work_time + kSpinTimeout)
          end_shared_step_ = step + 1;
        decided_step_.store(step, std::memory_order_release);
        apply(step++, 0, size_);
      }
      WaitUntil([&] { return n_active_followers_ == 0; });
    } else {
      first_shared_step_ = kNever;
    }
    for (; step < n_steps; ++step) run_serially();
  }

  // Runs `part`, which is in [1, size). Requires that RunLeader has been started, or will be
  // without waiting for this call.
  template <class Gather, class Apply>
  void RunFollower(int part, Gather gather, Apply apply) {
    ++n_active_followers_;
    WaitUntil([&] { return first_shared_step_ >= 0; });
    for (Index step = first_shared_step_; step < end_shared_step_; ++step) {
      gather(step, part, size_);
      gathered_steps_[part].value.store(step, std::memory_order_release);
      WaitUntil([&] { return decided_step_ == step; });
      apply(step, part, size_);
    }
    --n_active_followers_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Index kNever = PTRDIFF_MAX, kMaxSpins = 20'000;
  static constexpr auto kSpinTimeout = std::chrono::milliseconds(5);

  struct alignas(64) StepCounter {
    std::atomic<Index> value = -1;
  };

  template <class Condition>
  static void WaitUntil(Condition condition) {
    for (Index spins = 0; !condition(); ++spins) {
      if (spins > kMaxSpins) std::this_thread::yield();
    }
  }

  // Reads all counters without branching, so that their cache misses overlap.
  bool HaveFollowersGathered(Index step) const {
    bool have_gathered = true;
    for (int part = 1; part < size_; ++part) have_gathered &= gathered_steps_[part].value == step;
    return have_gathered;
  }

  const int size_;
  std::vector<StepCounter> gathered_steps_;
  std::atomic<int> n_active_followers_ = 0;
  // The range of steps that all threads share.
  std::atomic<Index> first_shared_step_ = -1, end_shared_step_ = kNever;
  alignas(64) std::atomic<Index> decided_step_ = -1;
};

}  // namespace pcanet
