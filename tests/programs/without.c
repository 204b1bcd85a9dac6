// Runs a command as on a machine that lacks some of the kernel's means: without namespace,landlock COMMAND...
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

// Makes the system call with this number fail with `error`, in this process and in all that it starts.
static void refuse(unsigned number, unsigned error) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
    _exit(126);
}

int main(int count, char **words) {
  if (count < 3)
    return 126;
  // Docker refuses the namespace itself.
  if (strstr(words[1], "namespace"))
    refuse(SYS_unshare, EPERM);
  // Ubuntu 24.04 lets a user make one, and refuses every mount in it.
  if (strstr(words[1], "mounts"))
    refuse(SYS_mount, EACCES);
  if (strstr(words[1], "landlock"))
    refuse(SYS_landlock_create_ruleset, ENOSYS);
  if (strstr(words[1], "filter"))
    refuse(SYS_seccomp, ENOSYS);
  execvp(words[2], words + 2);
  return 127;
}
