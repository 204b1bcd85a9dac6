// The harness of a Go fuzz test. It hands each request to harness/harness.go. It calls Go as cgo does, since
// cgo itself cannot be used in a test. archive.rs defines the strings.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

extern char go_function[], go_folder[];

void crosscall2(void (*function)(void), void *frame, int frame_len, uintptr_t context);
uintptr_t _cgo_wait_runtime_init_done(void);
void kraken_go_serve(void);
// It is null under another engine than Kraken's.
__attribute__((weak)) extern int kraken_harness_thread;

struct span {
  const void *start;
  size_t len;
};

enum { START_TEST, RUN_INPUT, CROSS_INPUTS };

struct request {
  size_t kind;
  struct span first, second, out;
  size_t seed;
  int *thread;
};

// Returns the length of the answer.
static size_t ask(struct request request) {
  crosscall2(kraken_go_serve, &request, sizeof request, _cgo_wait_runtime_init_done());
  return request.out.len;
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
  const struct span name = {go_function, strlen(go_function)};
  const struct span folder = {go_folder, strlen(go_folder)};
  ask((struct request){START_TEST, name, folder, .thread = &kraken_harness_thread});
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  ask((struct request){.kind = RUN_INPUT, .first = {data, size}});
  return 0;
}

#ifdef MUTATES_VALUES
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor, size_t donor_size,
                                 uint8_t *out, size_t room, unsigned seed) {
  return ask((struct request){CROSS_INPUTS, {data, size}, {donor, donor_size}, {out, room}, .seed = seed});
}
#endif
