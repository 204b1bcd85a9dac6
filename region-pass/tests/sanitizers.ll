; What a sanitizer or coverage instrumentation has added does not count.

declare void @work()
declare void @__sanitizer_cov_trace_cmp4(i32, i32)
declare void @__asan_load4(i64)
declare void @__ubsan_handle_add_overflow(ptr, i64, i64)
declare void @__ubsan_handle_add_overflow_abort(ptr, i64, i64) noreturn
declare void @llvm.ubsantrap(i8) noreturn

define void @hooks_are_not_calls(i1 %c) {
entry:
  br i1 %c, label %then, label %else
then:
  call void @__sanitizer_cov_trace_cmp4(i32 1, i32 2)
  br label %join
else:
  call void @__asan_load4(i64 0)
  br label %join
join:
  ret void
}

define void @a_check_does_not_make_three_blocks(i1 %c, i1 %ok) {
entry:
  br i1 %c, label %then, label %else
then:
  br i1 %ok, label %checked, label %handler
handler:
  call void @__ubsan_handle_add_overflow(ptr null, i64 0, i64 0)
  br label %checked
checked:
  br label %join
else:
  br label %join
join:
  ret void
}

define void @a_fatal_check_neither_hides_a_region_nor_begins_one(i1 %c, i1 %ok, i1 %bad) {
entry:
  br i1 %c, label %then, label %else
then: ; sese dense
  br i1 %ok, label %checked, label %handler
handler:
  call void @__ubsan_handle_add_overflow_abort(ptr null, i64 0, i64 0)
  unreachable
checked:
  br i1 %bad, label %trap, label %checked_again
trap:
  call void @llvm.ubsantrap(i8 0)
  unreachable
checked_again:
  call void @work()
  br label %join
else:
  br label %join
join:
  ret void
}
