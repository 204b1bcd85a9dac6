// Starts the program anew in a child of the fork server, since a fork alone would lose the program's threads.
#define _GNU_SOURCE
#include "shim.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// The program may change all of these before the fork server starts.
static char **start_arguments;
static char **start_environment;
static char *start_folder;

// The copy has room for one more string at its front.
static char **copy_of(char *const *strings) {
  size_t count = 0;
  while (strings[count])
    count++;
  char **copy = calloc(count + 2, sizeof *copy);
  if (!copy)
    abort();
  for (size_t i = 0; i < count; i++)
    copy[1 + i] = strdup(strings[i]);
  return copy;
}

void kraken_remember_start(char *const *arguments) {
  start_arguments = copy_of(arguments);
  start_environment = copy_of(environ);
  start_folder = realpath(".", NULL);
}

bool kraken_has_threads(void) {
  // The folder has a link for each thread, and two more.
  static struct stat threads;
  return stat("/proc/self/task", &threads) == 0 && threads.st_nlink > 3;
}

void kraken_restart(char *variable) {
  start_environment[0] = variable;
  if (!start_folder || chdir(start_folder) == 0)
    execve("/proc/self/exe", start_arguments + 1, start_environment);
  abort();
}
