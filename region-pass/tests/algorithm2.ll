; Each rule of Algorithm 2. A block's comment names the region rules that must mark it; no other block
; may be marked. tests/e2e/regions.rs runs these files.

declare void @work()
declare void @other()
declare void @llvm.donothing()

define void @one_successor_is_no_divergence() {
entry:
  br label %next
next:
  call void @work()
  br label %done
done:
  ret void
}

define void @two_edges_to_one_block_are_no_divergence(i1 %c) {
entry:
  br i1 %c, label %next, label %next
next:
  call void @work()
  br label %done
done:
  ret void
}

define void @if_without_else(i1 %c) {
entry:
  br i1 %c, label %then, label %join
then: ; dense
  call void @work()
  br label %join
join:
  call void @other()
  br label %done
done:
  ret void
}

define void @if_without_else_the_other_way_round(i1 %c) {
entry:
  br i1 %c, label %join, label %then
then: ; dense
  call void @work()
  br label %join
join:
  ret void
}

define void @a_lone_block_with_a_call_is_valuable(i1 %c) {
entry:
  br i1 %c, label %then, label %else
then: ; sese dense
  call void @work()
  br label %join
else: ; sese dense
  call void @other()
  br label %join
join:
  ret void
}

define void @intrinsics_and_assembly_are_not_calls(i1 %c) {
entry:
  br i1 %c, label %then, label %else
then:
  call void @llvm.donothing()
  br label %join
else:
  call void asm sideeffect "", ""()
  br label %join
join:
  ret void
}

define void @an_indirect_call_is_a_call(i1 %c, ptr %f) {
entry:
  br i1 %c, label %then, label %else
then: ; sese dense
  call void %f()
  br label %join
else:
  br label %join
join:
  ret void
}

define void @three_blocks_are_valuable_and_two_are_not(i1 %c, i1 %d) {
entry:
  br i1 %c, label %three, label %two
three: ; sese dense
  br i1 %d, label %left, label %right
left:
  br label %join
right:
  br label %join
two:
  br i1 %d, label %second, label %join
second:
  br label %join
join:
  ret void
}

define void @a_region_with_two_ways_in_is_marked_once(i1 %c, i1 %d, i1 %e) {
entry:
  br i1 %c, label %shared, label %test
test:
  br i1 %d, label %shared, label %plain
shared: ; sese dense
  br i1 %e, label %inner, label %join
inner: ; dense
  call void @work()
  br label %join
plain:
  br label %join
join:
  ret void
}

define void @unreachable_branches_are_passed_over(i1 %c) {
entry:
  ret void
dead:
  br i1 %c, label %then, label %else
then:
  call void @work()
  br label %join
else:
  call void @other()
  br label %join
join:
  ret void
}

define void @a_function_may_opt_out(i1 %c) nosanitize_coverage {
entry:
  br i1 %c, label %then, label %else
then:
  call void @work()
  br label %join
else:
  br label %join
join:
  ret void
}
