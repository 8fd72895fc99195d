#include "core/pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/system.h"

namespace voxwarp {
namespace {

std::atomic<int> default_threads{1};
thread_local int burst_threads = 0;
thread_local std::chrono::steady_clock::duration shared_time{};

// Workers wait awake for about the time that waking a sleeping thread takes.
constexpr std::chrono::microseconds kAwake{60};

template <class Done>
void wait_awake(Done done) {
  const auto end = std::chrono::steady_clock::now() + kAwake;
  while (!done() && std::chrono::steady_clock::now() < end) system::relax();
}

struct Job {
  std::int64_t count;
  void (*call)(void*, std::int64_t);
  void* body;
  int threads;
  int vacancies;
  std::atomic<std::int64_t> next{0};
  std::atomic<int> helpers{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  // Takes runs of neighbouring tasks, which share cache lines, and shorter runs towards the end.
  void work() {
    try {
      for (;;) {
        const std::int64_t run = std::max<std::int64_t>(1, (count - next) / (8 * threads));
        const std::int64_t begin = next.fetch_add(run);
        if (begin >= count) return;
        for (std::int64_t task = begin; task < std::min(begin + run, count); ++task) {
          call(body, task);
        }
      }
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class Pool {
 public:
  std::atomic<int> bursts{0};

  void run(Job& job) {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      hire(job.vacancies);
      jobs_.push_back(&job);
      ++posted_;
    }
    for (int i = 1; i < job.threads; ++i) job_posted_.notify_one();
    job.work();
    std::unique_lock<std::mutex> lock(mutex_);
    jobs_.erase(std::find(jobs_.begin(), jobs_.end(), &job));
    lock.unlock();
    const auto finished = [&] { return job.helpers == 0; };
    wait_awake(finished);
    lock.lock();
    helper_left_.wait(lock, finished);
  }

 private:
  void hire(int wanted) {
    try {
      for (; workers_ < wanted; ++workers_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The system allows no more threads. Those that exist do all the tasks.
    }
  }

  Job* open_job() const {
    for (Job* job : jobs_) {
      if (job->vacancies > 0 && job->next < job->count) return job;
    }
    return nullptr;
  }

  void serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      Job* job = nullptr;
      job_posted_.wait(lock, [&] { return (job = open_job()) != nullptr; });
      --job->vacancies, ++job->helpers;
      lock.unlock();
      job->work();
      lock.lock();
      --job->helpers;
      helper_left_.notify_all();
      if (bursts > 0 && !open_job()) {
        const unsigned seen = posted_;
        lock.unlock();
        wait_awake([&] { return posted_ != seen || bursts == 0; });
        lock.lock();
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable job_posted_, helper_left_;
  std::vector<Job*> jobs_;
  std::atomic<unsigned> posted_{0};
  int workers_ = 0;
};

// The pool is never freed, since its threads outlive `main`. A forked child has none of them and
// starts anew.
Pool* pool = [] {
  system::after_fork([] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int thread_count() { return burst_threads > 0 ? burst_threads : default_threads.load(); }
void set_default_thread_count(int threads) { default_threads = std::max(threads, 1); }

Burst::Burst(int threads) : outer_threads_(burst_threads) {
  if (threads > 0) burst_threads = threads;
  ++pool->bursts;
}

Burst::~Burst() {
  --pool->bursts;
  burst_threads = outer_threads_;
}

double shared_seconds() { return std::chrono::duration<double>(shared_time).count(); }

void run_tasks(std::int64_t count, void (*call)(void*, std::int64_t), void* body) {
  const int threads = static_cast<int>(std::min<std::int64_t>(thread_count(), count));
  const auto start = std::chrono::steady_clock::now();
  if (threads <= 1) {
    for (std::int64_t task = 0; task < count; ++task) call(body, task);
  } else {
    Job job{count, call, body, threads, threads - 1};
    pool->run(job);
    if (job.error) std::rethrow_exception(job.error);
  }
  if (count > 1) shared_time += std::chrono::steady_clock::now() - start;
}

}  // namespace voxwarp
