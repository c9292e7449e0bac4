/* `real_time NETWORK STREAMS X Y SIN` takes 1,000 steps, and dies at any allocation, lock or system
 * call from the first on. SIN is "nothing", or one of those to commit, to show that it is seen. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "allocator.h"
#include "check.h"

enum { STEPS = 1000, ALLOCATED = 10, LOCKED = 11, WRONG = 12 };

static volatile int watching;

static int may_allocate(void) {
  if (watching) _exit(ALLOCATED);
  return 1;
}

/* Stands in for a function of at most two pointers, which returns a pointer or an int. */
#define LOCKS(name)                           \
  void* name(void* first, void* second) {     \
    if (watching) _exit(LOCKED);              \
    void* (*real)(void*, void*);              \
    *(void**)&real = dlsym(RTLD_NEXT, #name); \
    return real(first, second);               \
  }

LOCKS(pthread_mutex_lock)
LOCKS(pthread_mutex_trylock)
LOCKS(pthread_mutex_timedlock)
LOCKS(pthread_rwlock_rdlock)
LOCKS(pthread_rwlock_wrlock)
LOCKS(pthread_spin_lock)
LOCKS(pthread_once)
LOCKS(sem_wait)
LOCKS(__cxa_guard_acquire) /* A C++ function's static variable, the first time. */
LOCKS(__tls_get_addr)      /* A thread-local variable, likewise. */

static void allow_only_exit(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
  const struct sock_fprog program = {COUNT(rules), rules};
  CHECK(prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
}

static float* map(const char* path) {
  const int file = open(path, O_RDWR);
  void* data = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  CHECK(data != MAP_FAILED);
  return data;
}

int main(int argc, char** argv) {
  CHECK(argc == 6);
  fastnmt_network* network;
  CHECK(fastnmt_network_load(argv[1], NULL, &network, NULL) == FASTNMT_OK);
  const size_t streams = (size_t)atoi(argv[2]);
  float *x = map(argv[3]), *y = map(argv[4]);
  const size_t bytes = fastnmt_network_state_bytes(network, streams);
  void* state = malloc(bytes);
  fastnmt_error error;

  allow_only_exit();
  watching = 1;
  const fastnmt_network_info* info = fastnmt_network_get_info(network);
  int wrong = fastnmt_network_reset(network, state, bytes, streams, &error);
  for (int step = 0; step < STEPS; ++step) {
    wrong |= fastnmt_network_run(network, state, x, 1, y, &error);
    x += streams * info->inputs, y += streams * info->outputs;
  }
  wrong |= fastnmt_network_reset_stream(network, state, 0, &error);
  wrong |= fastnmt_network_reset_stream(network, state, streams, &error) != FASTNMT_BAD_INPUT;

  fastnmt_stop* stop;
  char mutex[64] = {0};
  if (strcmp(argv[5], "allocation") == 0) fastnmt_stop_create(&stop, NULL);
  if (strcmp(argv[5], "lock") == 0) pthread_mutex_lock(mutex, NULL);
  if (strcmp(argv[5], "call") == 0) syscall(SYS_getpid);
  _exit(wrong ? WRONG : 0);
}
