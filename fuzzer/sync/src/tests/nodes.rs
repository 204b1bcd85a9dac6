//! What running nodes give each other, also while the store fails.

use std::time::Duration;

use super::fake::{Bucket, Fault};
use super::test_node::{TestNode, corpus, run, set};

#[test]
fn each_input_reaches_each_other_node_once() {
    let bucket = Bucket::new();
    let mut a = TestNode::start(&bucket, &["a"]);
    let mut b = TestNode::start(&bucket, &[]);
    run(&bucket, 30, &mut [&mut a, &mut b]);
    b.keep("a");
    b.keep("b");
    run(&bucket, 30, &mut [&mut a, &mut b]);
    assert_eq!((&a.imports, &b.imports), (&vec!["b".to_owned()], &vec!["a".to_owned()]));
    assert_eq!([a.counts().exported, b.counts().exported], [1, 1], "an import is not sent back");
    assert_eq!([a.counts().peers, b.counts().peers], [1, 1]);
}

#[test]
fn an_outage_gives_one_warning_and_loses_nothing() {
    let bucket = Bucket::new();
    let mut a = TestNode::start(&bucket, &[]);
    let mut b = TestNode::start(&bucket, &[]);
    run(&bucket, 10, &mut [&mut a, &mut b]);
    bucket.set_fault(Some(Fault::Down));
    a.keep("during");
    let before = a.counts().requests;
    run(&bucket, 3600, &mut [&mut a, &mut b]);
    assert!(!a.counts().is_reachable);
    assert!(a.counts().requests - before < 200, "it backs off");
    bucket.set_fault(None);
    run(&bucket, 200, &mut [&mut a, &mut b]);
    assert_eq!(b.imports, ["during"]);
    assert_eq!([a.notes_with("cannot sync"), a.notes_with("answers again")], [1, 1]);
}

#[test]
fn a_batch_whose_answer_was_lost_is_sent_again_unchanged() {
    let bucket = Bucket::new();
    let mut node = TestNode::start(&bucket, &["first"]);
    bucket.set_fault(Some(Fault::LosesAnswers));
    run(&bucket, 5, &mut [&mut node]);
    node.keep("second");
    bucket.set_fault(None);
    run(&bucket, 100, &mut [&mut node]);
    assert_eq!(bucket.count("/inputs-"), 2);
    assert_eq!(corpus(&bucket), set(&["first", "second"]));
}

#[test]
fn the_last_batch_of_a_killed_node_is_found_though_no_heartbeat_counts_it() {
    let bucket = Bucket::new();
    let mut killed = TestNode::start(&bucket, &[]);
    let mut witness = TestNode::start(&bucket, &[]);
    run(&bucket, 60, &mut [&mut killed, &mut witness]);
    killed.keep("last");
    bucket.set_fault(Some(Fault::DropsHeartbeats));
    run(&bucket, 10, &mut [&mut killed]);
    bucket.set_fault(None);
    assert_eq!(bucket.count("/inputs-"), 1);
    run(&bucket, 300, &mut [&mut witness]);
    assert_eq!((witness.counts().peers, witness.imports), (0, vec!["last".to_owned()]));
}

#[test]
fn a_node_that_cannot_write_still_imports() {
    let bucket = Bucket::new();
    let mut blocked = TestNode::start(&bucket, &[]);
    run(&bucket, 5, &mut [&mut blocked]);
    TestNode::start(&bucket, &["gift"]).finish().0.unwrap();
    bucket.set_fault(Some(Fault::RefusesBatches));
    blocked.keep("stuck");
    run(&bucket, 200, &mut [&mut blocked]);
    assert_eq!((blocked.notes_with("it is full"), blocked.imports), (1, vec!["gift".to_owned()]));
}

#[test]
fn what_the_end_cannot_send_is_an_error_and_the_next_run_sends_it() {
    let bucket = Bucket::new();
    let node = TestNode::start(&bucket, &["late"]);
    bucket.set_fault(Some(Fault::Down));
    let (result, folder) = node.finish();
    assert!(result.unwrap_err().to_string().starts_with("1 inputs and 0 findings were not sent"));
    assert!((Duration::from_secs(10)..=Duration::from_secs(20)).contains(&bucket.clock.elapsed()));
    bucket.set_fault(None);
    TestNode::resume(&bucket, "build", folder).finish().0.unwrap();
    assert_eq!(corpus(&bucket), set(&["late"]));
}

#[test]
fn a_resumed_folder_sends_nothing_again_unless_the_store_was_emptied() {
    let bucket = Bucket::new();
    let (_, folder) = TestNode::start(&bucket, &["a"]).finish();
    let (_, folder) = TestNode::resume(&bucket, "build", folder).finish();
    assert_eq!(bucket.count("/inputs-"), 1);
    bucket.objects().clear();
    let mut node = TestNode::resume(&bucket, "build", folder);
    run(&bucket, 5, &mut [&mut node]);
    assert_eq!((node.notes_with("all is sent again"), corpus(&bucket)), (1, set(&["a"])));
}

#[test]
fn a_damaged_batch_is_skipped_with_one_warning() {
    let bucket = Bucket::new();
    TestNode::start(&bucket, &["lost"]).finish().0.unwrap();
    bucket.objects().values_mut().last().unwrap().bytes.truncate(20);
    TestNode::start(&bucket, &["whole"]).finish().0.unwrap();
    let mut node = TestNode::start(&bucket, &[]);
    run(&bucket, 200, &mut [&mut node]);
    assert_eq!((node.notes_with("warning: skipped"), node.imports), (1, vec!["whole".to_owned()]));
}

#[test]
fn a_round_takes_two_requests_however_many_nodes_have_left() {
    let bucket = Bucket::new();
    (0..100).for_each(|number| TestNode::start(&bucket, &[&number.to_string()]).finish().0.unwrap());
    let mut node = TestNode::start(&bucket, &[]);
    run(&bucket, 60, &mut [&mut node]);
    assert_eq!(node.imports.len(), 100);
    let before = node.counts();
    run(&bucket, 100, &mut [&mut node]);
    let rounds = node.counts().rounds - before.rounds;
    assert!(rounds >= 10);
    assert_eq!(node.counts().requests - before.requests, 2 * rounds, "a heartbeat and a listing");
}

#[test]
fn a_folder_sends_again_what_a_damaged_batch_held_and_does_so_once() {
    let bucket = Bucket::new();
    let (_, mut root) = TestNode::start(&bucket, &["a", "b"]).finish();
    std::fs::create_dir_all(root.path().join("findings/bug")).unwrap();
    std::fs::write(root.path().join("findings/bug/input"), "x").unwrap();
    for (is_damaged, input_batches, finding_batches) in [(false, 1, 1), (true, 2, 2), (false, 2, 2)] {
        for (_, object) in bucket.objects().iter_mut().filter(|(name, _)| is_damaged && name.contains("s-0"))
        {
            object.bytes.truncate(9);
        }
        let mut node = TestNode::resume(&bucket, "build", root);
        run(&bucket, 30, &mut [&mut node]);
        root = node.finish().1;
        assert_eq!([bucket.count("/inputs-"), bucket.count("/findings-")], [input_batches, finding_batches]);
        assert_eq!(corpus(&bucket), set(&["a", "b"]));
    }
}
