// The sanitizers' functions, each null where the target has none. Stable Rust cannot declare weak symbols.
#define WEAK(name) __attribute__((weak, visibility("default"))) void name(void)

WEAK(__sanitizer_print_stack_trace);
WEAK(__sanitizer_acquire_crash_state);
WEAK(__sanitizer_set_report_fd);
WEAK(__sanitizer_install_malloc_and_free_hooks);
WEAK(__lsan_disable);
WEAK(__lsan_enable);
WEAK(__lsan_do_recoverable_leak_check);
WEAK(__msan_scoped_disable_interceptor_checks);
WEAK(__msan_scoped_enable_interceptor_checks);
WEAK(__msan_unpoison);
WEAK(__msan_unpoison_param);
WEAK(__lsan_ignore_object);
WEAK(__asan_get_alloc_stack);

// src/harness/sanitizer.rs gives these their types, in this order.
void (*const kraken_sanitizer[])(void) = {
    __sanitizer_print_stack_trace,
    __sanitizer_acquire_crash_state,
    __sanitizer_set_report_fd,
    __sanitizer_install_malloc_and_free_hooks,
    __lsan_disable,
    __lsan_enable,
    __lsan_do_recoverable_leak_check,
    __msan_scoped_disable_interceptor_checks,
    __msan_scoped_enable_interceptor_checks,
    __msan_unpoison,
    __msan_unpoison_param,
    __lsan_ignore_object,
    __asan_get_alloc_stack,
};
