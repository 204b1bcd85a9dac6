// Appends its process id and all that it can see of its state to the file `log`, and then spoils that state.
// Under LIBRARY it is the shared library that has a part of the state.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <fcntl.h>
#include <string>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int count_in_library();

#ifdef LIBRARY
int count_in_library() {
  static int calls;
  static thread_local int own_calls;
  return ++calls + ++own_calls;
}
#else
namespace {
constexpr size_t PAGE = 4096;
constexpr size_t LARGE = 1 << 20;
int global;
thread_local int local;
int *const early_block = new int[LARGE]();
char *const early_mapping =
    static_cast<char *>(mmap(nullptr, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
int log_file;
int farewells;
void *volatile kept;

int count_in_static() {
  static std::string text(100, 'x');
  return static_cast<int>(text.append("y").size());
}

void ignore(int) {}

void say_farewell() {
  if (++farewells > 1)
    dprintf(log_file, "%d an exit handler has run twice\n", getpid());
}
} // namespace

int main(int count, char **words) {
  log_file = open("log", O_WRONLY | O_APPEND);
  FILE *input = count > 1 ? fopen(words[count - 1], "r") : stdin;
  if (!input)
    abort();
  const long position = ftell(input);
  const int first = fgetc(input);
  char *mapping =
      static_cast<char *>(mmap(nullptr, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  char folder[PAGE];
  if (!getcwd(folder, sizeof folder))
    abort();
  const char *variable = getenv("UNTIDY");
  std::string state = std::string(folder) + (variable ? variable : "") + words[0];
  for (const long number :
       {long{global++}, long{local++}, long{count_in_library()}, long{count_in_static()},
        long{early_block[LARGE / 2]++}, long{early_mapping[9]++}, long{mapping[LARGE - 1]++}, position,
        long{log_file}, long{getopt(count, words, "v")}, long{optind}, random(), long{umask(0)},
        long{fcntl(STDOUT_FILENO, F_GETFD)}, long{fcntl(STDIN_FILENO, F_GETFD)}, long{alarm(1000)},
        static_cast<long>(signal(SIGUSR1, ignore) == SIG_DFL)})
    state += " " + std::to_string(number);
  dprintf(log_file, "%d %s\n", getpid(), state.c_str());

  kept = malloc(LARGE);
  words[0][0] = '!';
  fcntl(STDIN_FILENO, F_SETFD, FD_CLOEXEC);
  if (setenv("UNTIDY", "yes", 1) != 0 || chdir("/") != 0 || fclose(stdout) != 0 || atexit(say_farewell) != 0)
    abort();
  if (first % 3 == 0)
    exit(1);
  if (first % 3 == 1)
    _exit(2);
  return 0;
}
#endif
