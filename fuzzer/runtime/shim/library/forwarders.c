// The hooks of one shared library. They forward to the shim if the program has one, and otherwise do nothing.
// So the library needs no symbol from the program, and also loads into a test runner or an interpreter.
#define _GNU_SOURCE
#include "../hooks.h"

#include <link.h>
#include <stdbool.h>
#include <unistd.h>

// Each library has its own copies, unless it defines a hook itself.
#define FORWARDER __attribute__((weak, visibility("hidden")))

// The program's definition takes the place of this one, if it has any.
__attribute__((weak, visibility("default"))) _Thread_local uintptr_t __sancov_lowest_stack;

static const struct kraken_hooks *hooks;

static bool is_ours(const struct kraken_note *note) {
  static const char name[] = "Kraken";
  bool is_same = note->name_len == sizeof name;
  for (size_t i = 0; is_same && i < sizeof name; i++)
    is_same = note->name[i] == name[i];
  return is_same && note->table_len >= sizeof *hooks;
}

static size_t padded(size_t len, size_t alignment) { return (len + alignment - 1) / alignment * alignment; }

static int search_notes(struct dl_phdr_info *module, size_t size, void *unused) {
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    const size_t alignment = part->p_align > 4 ? part->p_align : 4;
    for (size_t at = 0; part->p_type == PT_NOTE && at + sizeof(struct kraken_note) <= part->p_memsz;) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      const struct kraken_note *note = (const void *)(module->dlpi_addr + part->p_vaddr + at);
      if (is_ours(note)) {
        hooks = (const void *)((const char *)&note->distance + note->distance);
        return 1;
      }
      at += padded(sizeof(ElfW(Nhdr)) + note->name_len, alignment) + padded(note->content_len, alignment);
    }
  }
  return 0;
}

// The library's constructors call this first, before there is another thread to race with.
static inline bool has_hooks(void) {
  static bool has_searched;
  if (!has_searched) {
    has_searched = true;
    dl_iterate_phdr(search_notes, NULL);
  }
  return hooks;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define FORWARD(attributes, name, parameters, arguments)                                                     \
  FORWARDER attributes void name parameters {                                                                \
    if (has_hooks())                                                                                         \
      hooks->name arguments;                                                                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

KRAKEN_HOOKS(FORWARD)

FORWARDER int __kraken_loop(unsigned limit) {
  static unsigned passes;
  return has_hooks() ? hooks->loop(limit) : passes++ == 0;
}

static unsigned char own_input[1 << 20];

FORWARDER unsigned char *__kraken_input(void) { return has_hooks() ? hooks->input() : own_input; }

FORWARDER unsigned __kraken_input_len(void) {
  static size_t len;
  if (has_hooks())
    return hooks->input_len();
  for (ssize_t more = 0; (more = read(STDIN_FILENO, own_input + len, sizeof own_input - len)) > 0;)
    len += (size_t)more;
  return (unsigned)len;
}
