//! What undo covers of ignored files and of large data, and what it says of the rest.

use std::path::PathBuf;

use serde_json::json;
use tidecode_core::session::{PathChange, SessionId};
use tidecode_workspace::{SnapshotLimits, Snapshots};

use super::{Chat, bash, picture, repository};
use crate::support::{Reply, Sandbox, assert_contains, journal, until};

#[test]
fn an_ignored_file_among_tracked_ones_comes_back_and_no_diff_shows_it() {
    let sandbox = repository(
        "printf '.env*\\n' > .gitignore; mkdir app; touch app/main; echo KEY=hunter2 | tee .env .env.old > app/.env",
    );
    let before = picture(&sandbox);
    let modified = || sandbox.path(".env").metadata().unwrap().modified().unwrap();
    let written = modified();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let mut events = server.events("/event");
    let turn = chat.turn(&[bash("echo DEBUG=1 >> .env; rm app/.env; cp .env .env.new; mv .env.old moved")]);

    let diff = chat.get("/diff");
    let files: Vec<_> = diff.as_array().unwrap().iter().map(|file| file["file"].as_str().unwrap()).collect();
    assert_eq!(files, [".env", ".env.new", ".env.old", "app/.env", "moved"]);
    let mut shown = vec![diff.to_string(), chat.get(&format!("/diff?messageID={turn}")).to_string()];
    shown.push(chat.get("/message").to_string());
    shown.push(sandbox.run(&["export", &chat.id]).success().to_owned());
    shown.extend(events.until_type("session.idle").iter().map(|event| event.data.to_string()));
    assert!(shown.iter().all(|text| !text.contains("hunter2")), "{shown:?}");
    assert!(!sandbox.model.requests().iter().any(|request| request.contains("hunter2")));

    assert_eq!(chat.undo()["left"], json!([]));
    assert_eq!(picture(&sandbox), before);
    assert_eq!(modified(), written);
}

#[test]
fn ignored_files_that_cannot_come_back_are_named() {
    let sandbox = repository(
        "printf 'small\\nlarge\\ngone\\n*.db\\n' > .gitignore; mkdir small large gone; touch large/{0..200} gone/a
        mkdir many; touch many/{0..1000}.db
        echo one > small/a; truncate -s 2M data.db; echo 'echo agent | tee small/a > data.db' > script",
    );
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    chat.turn(&[bash("sh script; echo agent | tee many/7.db > large/7; rm -r gone; touch small/new")]);
    assert_eq!(
        chat.undo()["left"],
        json!(["data.db", "gone", "large/7", "many/7.db", "small/a"].map(|name| sandbox.path(name)))
    );
}

#[test]
fn a_directory_that_ignores_itself_is_left_whole() {
    let sandbox = repository("echo one > a");
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    chat.turn(&[bash("mkdir -p venv/lib; echo '*' > venv/.gitignore; touch venv/config venv/lib/a")]);
    assert_eq!(chat.undo()["left"], json!([]));
    assert_eq!(sandbox.shell("ls venv; git status --porcelain").success(), "config\nlib\n");
}

#[test]
fn the_user_hears_once_of_what_is_not_covered_before_being_asked() {
    let sandbox = repository("echo one > a");
    sandbox.configure(json!({ "permission": null })).shell("truncate -s 33M large").success();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let mut events = journal(&server, &chat.id);
    server.prompt_async(&chat.id, &json!([bash("rm large")]).to_string());
    let before_ask = until(&mut events, "approval_required");
    let warning = before_ask.iter().find(|event| event.to_string().contains("undo does not cover")).unwrap();
    assert_contains(&warning.to_string(), "1 path(s), such as large");

    server.post(&chat.route("/abort"), json!({}));
    sandbox.allow_all();
    let stderr = sandbox.run(&["run", &json!([bash("echo two > a"), bash("echo three > a")]).to_string()]).stderr;
    assert_eq!(stderr.matches("undo does not cover").count(), 1, "{stderr}");
}

#[test]
fn outside_a_repository_the_user_hears_once_that_commands_are_not_covered() {
    let sandbox =
        Sandbox::replies([crate::support::bash("touch a"), crate::support::bash("touch b"), Reply::text("done")]);
    let stderr = sandbox.allow_all().run(&["run", "go"]).stderr;
    assert_eq!(stderr.matches("undo does not cover commands").count(), 1, "{stderr}");
    assert_contains(&stderr, "is not in a git repository");
}

#[test]
fn the_limits_on_ignored_files_and_on_one_command_are_told() {
    let sandbox = repository("echo '*.local' > .gitignore; echo one > main");
    sandbox.shell("truncate -s 1M {1..9}.local").success();
    let (warning, _) = record(&sandbox, &Snapshots::default(), "true");
    assert_contains(&warning.unwrap(), "1 path(s), such as 9.local");

    let snapshots = Snapshots::with_limits(SnapshotLimits { bytes: 4 << 20, ..Default::default() });
    let baseline = snapshots.baseline(&sandbox.project, &sandbox.root.join("tmp"), None).unwrap();
    sandbox.shell("truncate -s 600K one two").success();
    assert_contains(&baseline.changes().warning.unwrap(), "the command changed over 1 MiB");
}

#[test]
fn the_limit_on_one_command_is_told_before_it_can_cost_an_only_copy() {
    let sandbox = repository("truncate -s 18M one.bin two.bin");
    let snapshots = Snapshots::with_limits(SnapshotLimits { bytes: 200 << 20, ..Default::default() });
    sandbox.shell("truncate -s 20M {1,2}.csv").success();
    let (warning, _) = record(&sandbox, &snapshots, "true");
    assert_contains(&warning.unwrap(), "a command that changes over 25 MiB or 50000 files, and 2 files of 40 MiB");

    // Below that there is no warning, so what git has must not take the room.
    let snapshots = Snapshots::with_limits(SnapshotLimits { bytes: 200 << 20, ..Default::default() });
    sandbox.shell("truncate -s 12M {1,2}.csv; truncate -s 14M one.bin two.bin; git commit -qam less").success();
    let (warning, [kept, lost]) = record(&sandbox, &snapshots, "echo | tee -a *.bin *.csv");
    assert_eq!((warning, lost.len()), (None, 1));
    assert_eq!(kept[..2], ["1.csv", "2.csv"].map(PathBuf::from));
}

#[test]
fn many_small_files_that_git_has_do_not_crowd_out_an_only_copy() {
    let sandbox = repository("for n in 1 2 3 4 5; do mkdir $n; truncate -s 9M $n/data.$n; done");
    sandbox.shell("truncate -s 20M only.csv").success();
    let snapshots = Snapshots::with_limits(SnapshotLimits { bytes: 200 << 20, ..Default::default() });
    let (warning, [kept, lost]) = record(&sandbox, &snapshots, "rm only.csv */data.*");
    assert_eq!((warning, kept.len(), lost.len()), (None, 6, 0));
}

/// Runs a command between two snapshots. Gives the warning before it, and the paths that undo can and cannot restore.
fn record(sandbox: &Sandbox, snapshots: &Snapshots, command: &str) -> (Option<String>, [Vec<PathBuf>; 2]) {
    let baseline = snapshots.baseline(&sandbox.project, &sandbox.root.join("tmp"), None).unwrap();
    let warning = snapshots.warning(Some(&baseline), &sandbox.project, &SessionId::from("one"));
    sandbox.shell(command).success();
    let is_kept = |change: &PathChange| change.before.iter().chain(&change.after).all(|version| !version.is_lost());
    let (kept, lost) = baseline.changes().files.into_iter().partition::<Vec<_>, _>(is_kept);
    let name = |change: PathChange| change.path.strip_prefix(&sandbox.project).unwrap().to_owned();
    (warning, [kept, lost].map(|changes| changes.into_iter().map(name).collect()))
}

#[test]
fn data_never_takes_the_room_of_source() {
    // Few large files, and many that are smaller than the source. Both come before it in the alphabet.
    for data in ["truncate -s 300K data/{1..5}.bin", "truncate -s 2K data/{1..700}.py"] {
        let sandbox = repository("mkdir src; echo one > src/main.py");
        sandbox.shell(&format!("mkdir data; {data}; seq 3000 | tee src/main.py > src/new.py")).success();
        let snapshots = Snapshots::with_limits(SnapshotLimits { bytes: 1 << 20, ..Default::default() });
        let source = ["src/main.py", "src/new.py"].map(PathBuf::from);

        let (warning, changes) = record(&sandbox, &snapshots, "seq 2000 | tee src/main.py > src/new.py");
        assert_contains(&warning.unwrap(), "such as data/");
        assert_eq!(changes, [source.to_vec(), Vec::new()]);

        let (warning, [kept, lost]) = record(&sandbox, &snapshots, "rm -r data src");
        assert_eq!(warning, None);
        assert!(source.iter().all(|path| kept.contains(path)), "{lost:?}");
        assert!(!lost.is_empty());
    }
}

#[test]
#[ignore = "writes a gigabyte"]
fn a_gigabyte_of_data_does_not_take_the_room_of_source() {
    let sandbox = repository("echo one > main.py");
    sandbox.shell("mkdir data; truncate -s 30M data/{1..36}.bin; seq 500 > main.py").success();
    let (warning, changes) = record(&sandbox, &Snapshots::default(), "echo agent > main.py");
    assert_contains(&warning.unwrap(), "2 path(s), such as data/");
    assert_eq!(changes, [vec![PathBuf::from("main.py")], Vec::new()]);
}

#[test]
fn a_directory_of_too_many_files_ends_only_its_own_cover() {
    let sandbox = repository("echo '*.o' > .gitignore; echo one > main");
    sandbox.shell("mkdir -p data/{a,b}; touch data/{a,b}/{1..60} {0..1000}.o").success();
    let snapshots = Snapshots::with_limits(SnapshotLimits { files: 100, ..Default::default() });
    let (warning, changes) = record(&sandbox, &snapshots, "echo agent > main; rm -r data 7.o");
    assert_contains(&warning.unwrap(), "1 path(s), such as data:");
    assert_eq!(changes, [vec![PathBuf::from("main")], ["7.o", "data"].map(PathBuf::from).to_vec()]);
}

#[test]
fn a_repository_of_too_many_files_is_told_before_and_named_after() {
    let sandbox = repository("touch {1..101}");
    let snapshots = Snapshots::with_limits(SnapshotLimits { files: 100, ..Default::default() });
    let (warning, changes) = record(&sandbox, &snapshots, "rm 1");
    assert_contains(&warning.unwrap(), "has more than 100 files");
    assert_eq!(changes, [Vec::new(), vec![PathBuf::new()]]);
}

#[test]
fn a_sqlite_database_is_taken_back_whole_or_not_at_all() {
    let sandbox = repository("echo '*.db*' > .gitignore");
    let create = "for name in large open closed; do printf 'SQLite format 3\\0' > $name.db; done
        truncate -s 2M large.db; echo before | tee large.db-wal large.db-shm > open.db-wal";
    sandbox.shell(create).success();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    chat.turn(&[bash("rm large.db-*; echo after | tee -a large.db open.db open.db-wal >> closed.db")]);

    let left = ["large.db", "large.db-shm", "large.db-wal", "open.db", "open.db-wal"];
    assert_eq!(chat.undo()["left"], json!(left.map(|name| sandbox.path(name))));
    assert!(!sandbox.path("large.db-wal").exists());
    assert_eq!(sandbox.read("open.db-wal"), "before\nafter\n");
    assert_eq!(sandbox.read("closed.db"), "SQLite format 3\0");
}

#[test]
fn a_large_ignored_directory_that_a_glob_has_emptied_is_named() {
    let sandbox = repository("echo out > .gitignore; mkdir out; touch out/{0..200}");
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    chat.turn(&[bash("ls out/*")]);
    assert_eq!(chat.undo()["left"], json!([]));
    chat.turn(&[bash("rm out/*")]);
    assert_eq!(chat.undo()["left"], json!([sandbox.path("out")]));
}

#[test]
fn undo_says_that_it_leaves_what_a_command_did_outside_the_project() {
    let sandbox = repository("echo one > a; mkdir ../other");
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let in_workdir = json!(["bash", { "command": "make-believe", "workdir": "../other" }]);
    for call in [in_workdir, bash("cd ../other && make-believe"), bash("echo two > ../other/b"), bash("cp a ../other")]
    {
        chat.turn(&[call]);
        assert_contains(&chat.undo()["uncovered"].to_string(), "what commands did outside");
    }
    chat.turn(&[bash("cat ../other/b > a 2> /dev/null")]);
    assert_eq!(chat.undo()["uncovered"], json!([]));
}

#[test]
fn undo_says_what_it_leaves_of_a_subagents_work() {
    let sandbox = repository("echo one > a");
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let cases = [("sleep 600 &", false, "background job"), ("echo two > a", true, "what a subagent did in")];
    for (command, worktree, gap) in cases {
        let prompt = json!([bash(command)]).to_string();
        chat.turn(&[json!(["task", { "prompt": prompt, "worktree": worktree }])]);
        assert_contains(&chat.undo()["uncovered"].to_string(), gap);
    }
}
