; Nested and sequential regions, loops, switches, exceptions and early returns.

declare void @work()
declare void @other()
declare void @abort() noreturn
declare i32 @__gxx_personality_v0(...)

define void @nested(i1 %c, i1 %d) {
entry:
  br i1 %c, label %outer, label %else
outer: ; sese dense
  br i1 %d, label %left, label %right
left: ; sese dense
  call void @work()
  br label %inner_join
right: ; sese dense
  call void @other()
  br label %inner_join
inner_join:
  br label %join
else:
  br label %join
join:
  ret void
}

; Example 4 of the paper. The first region alone is not valuable; with the next it is, and they get one mark.
define void @sequential(i1 %c, i1 %d) {
entry:
  br i1 %c, label %first, label %else
first: ; sese dense
  br i1 %d, label %first_body, label %second
first_body:
  br label %second
second:
  br i1 %d, label %second_body, label %end
second_body:
  br label %end
end:
  br label %join
else:
  br label %join
join:
  ret void
}

define void @a_lone_block_is_joined_to_what_follows(i1 %c) {
entry:
  br i1 %c, label %first, label %else
first: ; sese dense
  br label %second
second:
  call void @work()
  br label %join
else:
  br label %join
join:
  ret void
}

; The loop's exit post-dominates its body, so the loop alone is no divergence.
define void @loop(i1 %more, i1 %c) {
entry:
  br label %head
head:
  br i1 %more, label %body, label %done
body: ; dense
  br i1 %c, label %odd, label %even
odd: ; sese dense
  call void @work()
  br label %latch
even: ; sese dense
  call void @other()
  br label %latch
latch:
  br label %head
done:
  ret void
}

define void @loop_as_an_arm(i1 %c, i1 %more) {
entry:
  br i1 %c, label %spin, label %else
spin: ; sese dense
  call void @work()
  br i1 %more, label %spin, label %join
else:
  br label %join
join:
  ret void
}

define void @endless_loop(i1 %c) {
entry:
  br label %head
head:
  br i1 %c, label %odd, label %even
odd:
  br label %head
even:
  br label %head
}

define void @switch(i32 %n) {
entry:
  switch i32 %n, label %join [
    i32 1, label %one
    i32 2, label %shared
    i32 3, label %shared
    i32 4, label %empty
  ]
one: ; sese dense
  call void @work()
  br label %join
shared: ; sese dense
  call void @other()
  br label %join
empty:
  br label %join
join:
  ret void
}

define void @an_invoke_is_no_divergence() personality ptr @__gxx_personality_v0 {
entry:
  invoke void @work() to label %returned unwind label %caught
returned:
  call void @other()
  br label %join
caught:
  %exception = landingpad { ptr, i32 } catch ptr null
  call void @work()
  br label %join
join:
  ret void
}

define void @an_invoke_is_a_call(i1 %c) personality ptr @__gxx_personality_v0 {
entry:
  br i1 %c, label %try, label %else
try: ; sese dense
  invoke void @work() to label %join unwind label %caught
caught:
  %exception = landingpad { ptr, i32 } catch ptr null
  br label %join
else:
  br label %join
join:
  ret void
}

; An arm that leaves the function has no exit block, so only the dense rule sees it.
define void @early_return(i1 %c) {
entry:
  br i1 %c, label %early, label %rest
early: ; dense
  call void @work()
  ret void
rest: ; dense
  call void @other()
  ret void
}

define void @an_arm_that_aborts(i1 %c) {
entry:
  br i1 %c, label %fail, label %rest
fail: ; dense
  call void @abort()
  unreachable
rest: ; sese dense
  call void @work()
  br label %done
done:
  ret void
}
