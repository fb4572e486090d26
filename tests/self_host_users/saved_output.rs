//! A saved output and the note on the environment, on a shared server.

use super::{User, shared};
use crate::support::{ADMIN, SECOND, assert_contains};
use crate::workspace::saved_output::{NOISY, find_failure, saved_path};
use crate::workspace::{bash, read};

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_saved_output_opens_on_another_node_and_for_no_other_user() {
    let sandbox = shared();
    let nodes = [sandbox.serve(), sandbox.serve()];
    let [here, there] = nodes.each_ref().map(|node| User::new(&sandbox, node, SECOND));
    let session = here.session("");
    let path = saved_path(&here.turn(&session, &[bash(NOISY)])[0]);
    let results = there.turn(&session, &[find_failure(&path), read(&path)]);
    assert_eq!(results[0], format!("{path}:10000:FAILED\n"));
    assert!(results[1].starts_with("1→ok 1\n"), "{}", results[1]);

    let other = User::new(&sandbox, &nodes[0], ADMIN);
    assert_contains(&other.turn(&other.session(""), &[find_failure(&path)])[0], "no such document");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn the_environment_names_a_users_changes_and_says_what_it_left_out() {
    let sandbox = shared();
    let server = sandbox.serve();
    let user = User::new(&sandbox, &server, SECOND);
    user.turn(&user.session(""), &[bash("git init -q -b work && touch a")]);
    user.turn(&user.session(""), &[]);
    let expected = r#"Git branch: "work". Changed files: 1; new "a". Staged changes were not counted.]"#;
    assert_contains(sandbox.model.requests().last().unwrap().environments()[0], expected);
}
