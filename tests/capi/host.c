/* Hosts with threads, forks and settings of their own. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "batch.h"

/* The stack that docs/embedding.md asks for. */
enum { STACK = 256 << 10 };

static fastnmt_model* model;
static uint64_t one, all;

/* What one thread gives is the reference. One sentence splits its products; many are spread. */
static void begin(void) {
  model = load(1);
  one = digest(model, 1), all = digest(model, SENTENCES);
  fastnmt_model_free(model);
  model = load(2);
}

static void* compare(void* unused) {
  CHECK(digest(model, 1) == one && digest(model, SENTENCES) == all);
  return unused;
}

static void eight_threads(void) {
  begin();
  pthread_t threads[8];
  for (int i = 0; i < 8; ++i) CHECK(pthread_create(&threads[i], NULL, compare, NULL) == 0);
  for (int i = 0; i < 8; ++i) pthread_join(threads[i], NULL);
  fastnmt_model_free(model);
}

static void fork_twice(void) {
  begin();
  compare(NULL);
  pthread_t busy;
  CHECK(pthread_create(&busy, NULL, compare, NULL) == 0);
  usleep(2000);
  const pid_t first = fork(), child = first ? first : fork();
  CHECK(child >= 0);
  compare(NULL);
  int status = 0;
  CHECK(!child || (waitpid(child, &status, 0) == child && status == 0));
  if (!first) exit(0);
  pthread_join(busy, NULL);
  fastnmt_model_free(model);
}

static void idle(void) {
  model = load(4);
  /* A virtual machine can charge a thread for time that the host took, so it has a few tries. */
  for (int tries = 1;; ++tries) {
    digest(model, 1);
    const clock_t before = clock();
    usleep(300000);
    if (clock() - before < CLOCKS_PER_SEC * 3 / 1000) break;
    CHECK(tries < 10);
  }
  fastnmt_model_free(model);
}

static void* load_when_cancelled(void* finished) {
  pthread_cancel(pthread_self());
  fastnmt_model* own = load(2); /* Reading a file is a cancellation point. */
  *(int*)finished = digest(own, SENTENCES) == all;
  fastnmt_model_free(own);
  pthread_testcancel();
  return NULL;
}

static void pthread_cancel_waits(void) {
  begin();
  pthread_t thread;
  int finished = 0;
  void* result;
  CHECK(pthread_create(&thread, NULL, load_when_cancelled, &finished) == 0);
  CHECK(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED && finished);
  fastnmt_model_free(model);
}

static void* load_and_compare(void* unused) {
  model = load(2);
  compare(NULL);
  fastnmt_model_free(model);
  return unused;
}

static void small_stacks(void) {
  begin();
  fastnmt_model_free(model);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
#ifdef __GLIBC__
  /* The pool has no thread yet, and must not take this default. */
  CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
  CHECK(pthread_setattr_default_np(&attributes) == 0);
#endif
  CHECK(pthread_attr_setstacksize(&attributes, STACK) == 0);
  pthread_t thread;
  CHECK(pthread_create(&thread, &attributes, load_and_compare, NULL) == 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
}

static int expect_the_hosts_rounding(void* context, size_t finished) {
  (void)context, (void)finished;
  return fegetround() == FE_DOWNWARD;
}

static void floating_point(void) {
  begin();
  fastnmt_model_free(model);
  fesetround(FE_DOWNWARD);
  feclearexcept(FE_ALL_EXCEPT);
#ifdef __GLIBC__
  feenableexcept(FE_ALL_EXCEPT); /* Even an inexact result traps. */
  const int traps = fegetexcept();
#endif
  model = load(2);
  compare(NULL);

  fastnmt_options options;
  fastnmt_options_init(&options, sizeof options);
  options.min_length = 3000;
  options.beam_size = 256;
  options.progress = expect_the_hosts_rounding;
  fastnmt_results* results;
  CHECK(fastnmt_translate(model, batch, SENTENCES, &options, &results, NULL) == FASTNMT_CANCELLED);
  fastnmt_model_free(model);

  CHECK(fegetround() == FE_DOWNWARD && !fetestexcept(FE_ALL_EXCEPT));
#ifdef __GLIBC__
  CHECK(fegetexcept() == traps);
  fedisableexcept(FE_ALL_EXCEPT);
#endif
  volatile double tiny = 0x1p-1022;
  CHECK(tiny / 2 > 0);
}

static void signals(void) {
  begin();
  sigset_t mask;
  sigemptyset(&mask);
  sigaddset(&mask, SIGUSR2);
  pthread_sigmask(SIG_SETMASK, &mask, NULL);
  compare(NULL);
  sigaddset(&mask, SIGUSR1);
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, &mask, &before);
  CHECK(sigismember(&before, SIGUSR2) && !sigismember(&before, SIGINT));

  /* A worker that had not blocked it would take it, and the process would die. */
  kill(getpid(), SIGUSR1);
  usleep(50000);
  int received;
  CHECK(sigwait(&mask, &received) == 0 && received == SIGUSR1);
  fastnmt_model_free(model);
}

#ifdef __linux__

/* How many of our threads block these signals, and not those. */
static int threads_blocking(unsigned long long these, unsigned long long those) {
  int count = 0;
  DIR* tasks = opendir("/proc/self/task");
  for (struct dirent* task; (task = readdir(tasks));) {
    char text[512];
    snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
    FILE* status = task->d_name[0] == '.' ? NULL : fopen(text, "r");
    for (unsigned long long blocked; status && fgets(text, sizeof text, status);)
      count += sscanf(text, "SigBlk: %llx", &blocked) == 1 && (blocked & (these | those)) == these;
    if (status) fclose(status);
  }
  closedir(tasks);
  return count;
}

static void faults_stay_deliverable(void) {
  model = load(0);
  digest(model, 1);
  const unsigned long long interrupt = 1u << (SIGINT - 1), fault = 1u << (SIGSEGV - 1);
  const int workers = fastnmt_model_get_info(model)->threads - 1;
  /* A thread has everything blocked until it first runs. */
  for (int naps = 0; threads_blocking(interrupt, fault) != workers; ++naps) {
    CHECK(naps < 6000);
    usleep(10000);
  }
  fastnmt_model_free(model);
}

static void one_core(void) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(sched_getcpu(), &set);
  CHECK(sched_setaffinity(0, sizeof set, &set) == 0);
  const int threads = threads_blocking(0, 0);
  model = load(0);
  digest(model, SENTENCES);
  CHECK(fastnmt_model_get_info(model)->threads == 1 && threads_blocking(0, 0) == threads);
  fastnmt_model_free(model);
}

#endif

int main(int argc, char** argv) {
  const Case cases[] = {
      {"eight_threads", eight_threads},
      {"fork_twice", fork_twice},
      {"idle", idle},
      {"pthread_cancel_waits", pthread_cancel_waits},
      {"small_stacks", small_stacks},
      {"floating_point", floating_point},
      {"signals", signals},
#ifdef __linux__
      {"faults_stay_deliverable", faults_stay_deliverable},
      {"one_core", one_core},
#endif
  };
  return run_case(argc, argv, cases, COUNT(cases));
}
