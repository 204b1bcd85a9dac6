// The candidates of a trial program follow this. `native/trial.rs` reads the notes.
#include <dlfcn.h>
#include <sanitizer/allocator_interface.h>

#ifndef RTLD_NEXT
#define RTLD_NEXT ((void *)-1)
#endif

enum { KRAKEN_LEAKED, KRAKEN_STATUS, KRAKEN_PRODUCT, KRAKEN_SPAWNED };
static char kraken_notes[4];

#ifdef __cplusplus
extern "C"
#endif
void __sanitizer_cov_8bit_counters_init(char *start, char *end);

__attribute__((constructor)) static void kraken_register_notes(void) {
  __sanitizer_cov_8bit_counters_init(kraken_notes, kraken_notes + sizeof kraken_notes);
}

// Notes the sign of the first status.
static void kraken_note_status(long long status) {
  if (!kraken_notes[KRAKEN_STATUS]) kraken_notes[KRAKEN_STATUS] = status < 0 ? 1 : status == 0 ? 2 : 3;
}

static void kraken_note_product(void) { kraken_notes[KRAKEN_PRODUCT] = 1; }

// A candidate cannot start a process, since its input might be the command. The attempt is noted.
static int kraken_is_in_candidate;
static int kraken_real_fork(void) { return ((int (*)(void))dlsym(RTLD_NEXT, "fork"))(); }
#define KRAKEN_REFUSE(type, name, result) \
  type kraken_##name(void) __asm__(#name); \
  type kraken_##name(void) { \
    kraken_notes[KRAKEN_SPAWNED] |= kraken_is_in_candidate; \
    return result; \
  }
KRAKEN_REFUSE(int, fork, kraken_is_in_candidate ? -1 : kraken_real_fork())
KRAKEN_REFUSE(int, vfork, -1)
KRAKEN_REFUSE(int, system, -1)
KRAKEN_REFUSE(int, posix_spawn, 1)
KRAKEN_REFUSE(int, posix_spawnp, 1)
KRAKEN_REFUSE(void *, popen, NULL)

static int kraken_first_free_descriptor(void) {
  int descriptor = dup(2);
  close(descriptor);
  return descriptor;
}

typedef int KrakenCandidate(const uint8_t *data, size_t size);

static int kraken_keeps_something(KrakenCandidate *candidate, const uint8_t *data, size_t size) {
  size_t bytes = __sanitizer_get_current_allocated_bytes();
  int descriptor = kraken_first_free_descriptor();
  kraken_is_in_candidate = 1;
  candidate(data, size);
  kraken_is_in_candidate = 0;
  return __sanitizer_get_current_allocated_bytes() > bytes || kraken_first_free_descriptor() > descriptor;
}

static int kraken_run_candidate(KrakenCandidate *const *candidates, size_t count, const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  size -= 2;
  KrakenCandidate *candidate = candidates[(data[size] | data[size + 1] << 8) % count];
  // The copy ends where the input does, so that ASan sees a read past that.
  uint8_t *copy = (uint8_t *)malloc(size);
  memcpy(copy, data, size);
  // The first runs may fill a cache.
  int runs = 0;
  while (runs < 3 && kraken_keeps_something(candidate, copy, size)) runs++;
  kraken_notes[KRAKEN_LEAKED] = runs == 3;
  free(copy);
  return 0;
}
