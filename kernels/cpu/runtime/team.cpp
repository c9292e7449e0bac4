#include "kernels/cpu/runtime/team.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "kernels/cpu/runtime/machine.h"

namespace fastnmt::cpu {
namespace {

// Longer than the gaps within a decoding step, and too short to show in an idle process.
constexpr std::chrono::microseconds kSpinTime{80};
// The kernels keep blocks on the stack, and a host or its C library may default to a small one.
constexpr size_t kLeastStack = 1 << 20;

template <class Ready>
bool spin_until(Ready ready) {
  if (ready()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 32; ++i) {
      relax();
      if (ready()) return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

// One thread's share of a Team::parallel.
struct Share {
  const void* task;
  void (*call)(const void*, int);
  int first, step, count;

  std::exception_ptr run() const noexcept try {
    for (int i = first; i < count; i += step) call(task, i);
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
};

}  // namespace

class alignas(64) Worker {
 public:
  void post(const Share& share) {
    share_ = share;
    owner_core_.store(current_core(), std::memory_order_relaxed);
    announce(kPosted, worker_asleep_);
  }

  // Waits for the posted share, or does it here if the worker has not started. So a worker that
  // is asleep or has lost its core holds nobody up.
  std::exception_ptr collect() {
    if (take(kIdle)) return share_.run();
    await(kIdle, owner_asleep_);
    return std::exchange(error_, nullptr);
  }

  void dismiss() { announce(kDismissed, worker_asleep_); }

  void serve() {
    const FlushDenormals flush;
    for (;;) {
      await(kPosted, worker_asleep_);
      avoid_owner();
      if (state_.load() == kDismissed) return;
      if (!take(kRunning)) continue;
      error_ = share_.run();
      announce(kIdle, owner_asleep_);
    }
  }

  std::atomic<bool> borrowed{true};

 private:
  enum State { kIdle, kPosted, kRunning, kDismissed };

  // A virtual machine's scheduler can wake a worker on its owner's core, and leave both there for
  // seconds beside an idle one. On a busy machine moving cannot help, so it is rationed.
  void avoid_owner() {
    const int core = owner_core_.load(std::memory_order_relaxed);
    if (core < 0 || core != current_core()) return;
    const auto now = std::chrono::steady_clock::now();
    if (now < next_move_) return;
    next_move_ = now + std::chrono::milliseconds(2);
    leave_core(core);
  }

  bool take(State next) {
    State expected = kPosted;
    return state_.load() == kPosted && state_.compare_exchange_strong(expected, next);
  }

  void announce(State state, std::atomic<bool>& asleep) {
    state_.store(state);
    if (!asleep.load() || !asleep.exchange(false)) return;
    {
      const std::lock_guard lock(mutex_);
    }
    changed_.notify_all();
  }

  // A sleeper spins again when woken, even if it came too late for that share: more will follow.
  void await(State state, std::atomic<bool>& asleep) {
    const auto ready = [&] {
      const State now = state_.load();
      return now == state || now == kDismissed;
    };
    while (!spin_until(ready)) {
      std::unique_lock lock(mutex_);
      asleep.store(true);
      changed_.wait(lock, [&] { return !asleep.load() || ready(); });
      asleep.store(false);
      lock.unlock();
      if (state == kPosted) avoid_owner();
    }
  }

  std::atomic<State> state_{kIdle};
  std::atomic<bool> worker_asleep_{false}, owner_asleep_{false};
  std::atomic<int> owner_core_{-1};
  std::chrono::steady_clock::time_point next_move_;
  Share share_{};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

namespace {

// Never destroyed: its threads are detached, and in a forked child its locks may be held for ever.
class Pool {
 public:
  static Pool& get() {
    Pool* pool = current_.load();
    if (pool) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current_.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  void lend(size_t count, std::vector<Worker*>& to) {
    const std::lock_guard lock(mutex_);
    to.reserve(std::min(count, most_));
    workers_.reserve(most_);
    for (Worker* worker : workers_)
      if (to.size() < count && !worker->borrowed.exchange(true)) to.push_back(worker);
    while (to.size() < count && workers_.size() < most_) {
      Worker* worker = start();
      if (!worker) break;
      workers_.push_back(worker);
      to.push_back(worker);
    }
  }

 private:
  // Null if the system has no thread to give.
  static Worker* start() {
    std::unique_ptr<Worker> worker(new (std::nothrow) Worker);
    return worker && start_thread(worker.get()) ? worker.release() : nullptr;
  }

  static bool start_thread(Worker* worker) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (size_t bytes = 0; pthread_attr_getstacksize(&attributes, &bytes), bytes < kLeastStack)
      pthread_attr_setstacksize(&attributes, kLeastStack);
    // Workers leave signals to the host's own threads, except faults: one that is blocked would
    // kill the process without calling the host's crash handler.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const auto serve = [](void* worker) -> void* {
      static_cast<Worker*>(worker)->serve();
      return nullptr;
    };
    pthread_t thread;
    const bool started = pthread_create(&thread, &attributes, serve, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    pthread_attr_destroy(&attributes);
    return started;
  }

  static inline std::atomic<Pool*> current_{nullptr};
  static inline const int forget_in_child_ =
      pthread_atfork(nullptr, nullptr, [] { current_.store(nullptr); });

  const size_t most_ = usable_cores() - 1;
  std::mutex mutex_;
  std::vector<Worker*> workers_;
};

// GNU OpenMP's entry points, which LLVM's and Intel's runtimes have too.
struct OpenMp {
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  void (*parallel)(void (*)(void*), void*, unsigned, unsigned) =
      find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  int (*rank)() = find<int()>("omp_get_thread_num");
  int (*size)() = find<int()>("omp_get_num_threads");
};

// OpenMP hangs in a forked child, waiting for threads that are gone.
std::atomic<bool> forked{false};
[[maybe_unused]] const int note_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

void Team::gather(int threads, Threads whose, const void* body, void (*call)(const void*, Team&)) {
  const FlushDenormals flush;
  const OpenMp* host = nullptr;
  if (threads > 1 && whose == Threads::kHosts && !forked) {
    static const OpenMp found;
    if (found.parallel && found.rank && found.size) host = &found;
  }
  if (!host) {
    Team team(threads);
    return call(body, team);
  }

  // For one parallel region, the host's threads serve as workers.
  std::vector<Worker> workers(threads - 1);
  std::vector<Worker*> members;
  for (Worker& worker : workers) members.push_back(&worker);
  std::exception_ptr error;
  auto region = [&] {
    if (const int rank = host->rank()) return workers[rank - 1].serve();
    const int size = host->size();
    try {
      Team team({members.data(), size_t(size - 1)}, size);
      call(body, team);
    } catch (...) {
      error = std::current_exception();
    }
    for (Worker& worker : workers) worker.dismiss();
  };
  host->parallel([](void* data) { (*static_cast<decltype(region)*>(data))(); }, &region, threads,
                 0);
  if (error) std::rethrow_exception(error);
}

Team::Team(int threads) : wanted_(threads) {
  if (threads > 1) Pool::get().lend(threads - 1, borrowed_);
  workers_ = borrowed_;
  if (workers_.empty()) wanted_ = 1;
}

Team::~Team() {
  for (Worker* worker : borrowed_) worker->borrowed.store(false);
}

void Team::run(int count, int spacing, const void* task, void (*call)(const void*, int)) {
  const int used = std::min(count, threads());
  for (int i = 1; i < used; ++i) workers_[i * spacing - 1]->post({task, call, i, used, count});
  std::exception_ptr error = Share{task, call, 0, used, count}.run();
  for (int i = 1; i < used; ++i) {
    if (std::exception_ptr other = workers_[i * spacing - 1]->collect(); !error) error = other;
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace fastnmt::cpu
