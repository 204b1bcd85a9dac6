//! What a merge keeps, also while nodes and other merges run.

use anyhow::Result;

use super::fake::{Bucket, Fault};
use super::test_node::{TestNode, corpus, new_id, run, set};
use crate::fleet::Fleet;
use crate::fleet::compaction::{Compacted, Compaction};

fn begin(bucket: &Bucket) -> Compaction {
    Compaction::read(Fleet::read(bucket.connect()).unwrap(), new_id()).unwrap()
}

/// Ends `merge` as `build`, which has use only for the inputs in `needed`.
fn finish(merge: Compaction, build: &str, needed: &[&str]) -> Result<Compacted> {
    let is_needed = |index: &usize| needed.iter().any(|input| input.as_bytes() == merge.inputs[*index]);
    let indices = (0..merge.inputs.len()).filter(is_needed).collect();
    merge.finish(build, &indices, false)
}

/// Makes a bucket to which one node of each build has given `inputs`.
fn bucket_with(builds: &[&str], inputs: &[&str]) -> Bucket {
    let bucket = Bucket::new();
    builds.iter().for_each(|build| TestNode::of_build(&bucket, build, inputs).finish().0.unwrap());
    bucket
}

#[test]
fn an_input_goes_only_when_no_build_needs_it() {
    let bucket = bucket_with(&["x", "y"], &["both", "only x", "only y", "none"]);
    assert_eq!(finish(begin(&bucket), "x", &["both", "only x"]).unwrap().spared, 2);
    assert_eq!(corpus(&bucket).len(), 4);
    finish(begin(&bucket), "y", &["both", "only y"]).unwrap();
    assert_eq!(corpus(&bucket), set(&["both", "only x", "only y"]));
}

#[test]
fn two_merges_at_once_and_a_new_batch_lose_nothing() {
    let bucket = bucket_with(&["build"], &["a", "b", "needless"]);
    let merges = [begin(&bucket), begin(&bucket)];
    TestNode::start(&bucket, &["new"]).finish().0.unwrap();
    merges.into_iter().for_each(|merge| _ = finish(merge, "build", &["a", "b"]).unwrap());
    assert_eq!(corpus(&bucket), set(&["a", "b", "new"]));
    finish(begin(&bucket), "build", &["a", "b", "new"]).unwrap();
    assert_eq!([bucket.count("/inputs-"), bucket.count(".merge")], [1, 1]);
}

#[test]
fn a_merge_that_fails_at_any_step_loses_nothing() {
    for fault in [Fault::Down, Fault::RefusesBatches, Fault::LosesAnswers, Fault::RefusesDeletes] {
        let bucket = bucket_with(&["build"], &["a", "b"]);
        let merge = begin(&bucket);
        bucket.set_fault(Some(fault));
        assert!(
            finish(merge, "build", &["a"]).unwrap_err().to_string().contains("has lost nothing"),
            "{fault:?}"
        );
        bucket.set_fault(None);
        assert_eq!(corpus(&bucket), set(&["a", "b"]), "{fault:?}");
    }
}

#[test]
fn a_node_that_slept_through_a_merge_gets_what_it_missed() {
    let bucket = Bucket::new();
    let mut sleeper = TestNode::start(&bucket, &[]);
    let mut finder = TestNode::start(&bucket, &["early"]);
    run(&bucket, 30, &mut [&mut sleeper, &mut finder]);
    finder.keep("missed");
    run(&bucket, 300, &mut [&mut finder]);
    finish(begin(&bucket), "build", &["early", "missed"]).unwrap();
    assert_eq!(bucket.count("/inputs-"), 1);
    run(&bucket, 60, &mut [&mut sleeper, &mut finder]);
    assert_eq!(sleeper.imports, ["early", "missed"]);
    assert!(finder.imports.is_empty());
}

#[test]
fn a_merge_leaves_the_batches_that_running_nodes_may_not_have_read() {
    let bucket = Bucket::new();
    let mut node = TestNode::start(&bucket, &["young"]);
    run(&bucket, 2, &mut [&mut node]);
    assert_eq!(bucket.count("/inputs-"), 1);
    assert!(begin(&bucket).inputs.is_empty());
    run(&bucket, 100, &mut [&mut node]);
    assert_eq!(begin(&bucket).inputs, [b"young"]);
}
