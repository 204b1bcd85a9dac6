// Gives a counter to each block that gcc has instrumented with `-fsanitize-coverage=trace-pc`.
//
// gcc only calls a hook, and keeps no list of the blocks. Each module has its own hidden copy of the hook, so
// all calls of it are direct, and a search of the module's code finds them. No two blocks share a counter.
#define _GNU_SOURCE
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

void __sanitizer_cov_8bit_counters_init(uint8_t *start, uint8_t *stop);

// Two calls are at least this many bytes apart.
enum { STRIDE = 4 };

static uintptr_t code_start;
// For each stride of the code, the number of the call that returns there. They begin at 1.
static uint32_t *numbers;
static size_t stride_count;
static uint8_t *counters;

void __sanitizer_cov_trace_pc(void) {
  const size_t stride = ((uintptr_t)__builtin_return_address(0) - code_start) / STRIDE;
  // After a jump to the hook, the return address is that of some other call.
  if (stride < stride_count && numbers[stride]) {
    uint8_t *counter = &counters[numbers[stride] - 1];
    *counter += *counter != UINT8_MAX;
  }
}

// Whether a call of the hook ends at `address`.
static bool follows_call(const uint8_t *address) {
  const intptr_t distance = (intptr_t)__sanitizer_cov_trace_pc - (intptr_t)address;
  int32_t word = 0;
  __builtin_memcpy_inline(&word, address - sizeof word, sizeof word);
#ifdef __x86_64__
  return word == distance && address[-5] == 0xe8;
#else
  return (uint32_t)word == (0x94000000U | ((uint32_t)(distance / 4 + 1) & 0x3ffffffU));
#endif
}

static void *allocate(size_t len) {
  void *memory = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    __builtin_trap();
  return memory;
}

static void number_calls(const uint8_t *code, size_t len) {
  enum { CALL_LEN = 5 };
  code_start = (uintptr_t)code;
  numbers = allocate((len / STRIDE + 1) * sizeof *numbers);
  uint32_t count = 0;
  for (size_t at = CALL_LEN; at <= len; at++)
    if (follows_call(code + at))
      numbers[at / STRIDE] = ++count;
  counters = allocate(count + 1);
  stride_count = len / STRIDE + 1;
  __sanitizer_cov_8bit_counters_init(counters, counters + count);
}

static int search_module(struct dl_phdr_info *module, size_t size, void *unused) {
  for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
    const uintptr_t start = module->dlpi_addr + part->p_vaddr;
    if (part->p_type == PT_LOAD && (uintptr_t)__sanitizer_cov_trace_pc - start < part->p_memsz) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
      number_calls((const uint8_t *)start, part->p_memsz);
      return 1;
    }
  }
  return 0;
}

__attribute__((constructor(101))) static void find_blocks(void) { dl_iterate_phdr(search_module, NULL); }
