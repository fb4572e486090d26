//! What one user's commands may take of the machine. Every load here is small and ends by itself.

use std::fs;
use std::process::Command;

use super::*;
use crate::support::{ADMIN, BINARY, Output, SECOND, assert_contains, wait_for, wait_until};
use crate::workspace::bash;

/// Without the mount point of the user's directory.
const LIST_TMP: &str = "ls -A /tmp | sed /^tidecode-/d";
const SLEEPERS: &str = "for i in $(seq 100); do sleep 50 & done; wait";

/// Runs a program as an account that rlimits and file modes bind.
pub fn unprivileged(sandbox: &Sandbox, program: &str) -> Command {
    if !rustix::process::geteuid().is_root() {
        return sandbox.program(program);
    }
    // That account owns the socket of the tests' PostgreSQL.
    let mut command = sandbox.program("setpriv");
    command.args(["--reuid=nobody", "--regid=65534", "--clear-groups", program]);
    command
}

/// A node in a user namespace of its own, where an rlimit counts no other test's processes.
pub fn serve_unprivileged(sandbox: &Sandbox) -> Server {
    if rustix::process::geteuid().is_root() {
        Output::of(sandbox.program("chown").args(["-R", "nobody"]).arg(&sandbox.root)).success();
    }
    // The account may have no way to the build directory.
    let binary = sandbox.root.join("tidecode");
    fs::hard_link(BINARY, &binary).or_else(|_| fs::copy(BINARY, &binary).map(drop)).unwrap();
    Server::start(unprivileged(sandbox, "unshare").arg("--map-current-user").arg(binary).arg("serve"))
}

fn limits_check(user: &User) -> Value {
    let checks = user.get("/global/doctor");
    checks.as_array().unwrap().iter().find(|check| check["name"] == "limits").unwrap().clone()
}

fn run(user: &User, session: &str, command: &str) -> String {
    user.turn(session, &[bash(command)]).pop().unwrap()
}

/// Starts a background job, and waits until it has got to the end of `command`. Gives its id.
fn start_job(user: &User, session: &str, command: &str) -> u64 {
    let command = format!("{command}\ntouch ready; sleep 50");
    let started = user.turn(session, &[json!(["bash", { "command": command, "background": true }])]).pop().unwrap();
    wait_until("the job to be ready", || fs::remove_file(user.dir.join("ready")).is_ok());
    started.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap()
}

fn job_result(user: &User, session: &str, id: u64, wait: u64) -> String {
    user.turn(session, &[json!(["job", { "id": id, "wait": wait }])]).pop().unwrap()
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn one_users_commands_share_a_limit_on_processes_and_leave_other_users_theirs() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_PROCESSES", "60"));
    let [user, other] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let check = limits_check(&user);
    assert_eq!(check["status"], "warn");
    assert_contains(check["detail"].as_str().unwrap(), "each user has 60 processes");
    assert_contains(check["detail"].as_str().unwrap(), "an rlimit limits processes");
    let session = user.session("");
    let forty = "for i in $(seq 40); do sleep 50 & done";
    let job = start_job(&user, &session, forty);

    assert!(run(&other, &other.session(""), &format!("{forty}; echo all started")).starts_with("all started\n"));
    // Dash gives up at the first fork that the kernel refuses.
    let second_session = user.session("");
    let refused = run(&user, &second_session, &format!("dash -c '{forty}; echo all started'"));
    assert!(!refused.contains("all started"), "{refused}");

    user.turn(&session, &[json!(["job", { "id": job, "stop": true }])]);
    for _ in 0..2 {
        assert_contains(&run(&user, &session, SLEEPERS), "60 processes and threads (TIDECODE_MAX_USER_PROCESSES)");
    }
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn the_limit_on_processes_holds_under_root_too_and_doctor_does_not_credit_an_rlimit() {
    let mut sandbox = shared();
    let server = sandbox.set_env("TIDECODE_MAX_USER_PROCESSES", "60").serve();
    let user = User::new(&sandbox, &server, SECOND);
    let detail = limits_check(&user)["detail"].to_string();
    assert_eq!(detail.contains("does not bind root"), rustix::process::geteuid().is_root(), "{detail}");

    let session = user.session("");
    assert_contains(&run(&user, &session, SLEEPERS), "TIDECODE_MAX_USER_PROCESSES");

    sandbox.configure(json!({ "exec": { "provider": "local" } }));
    assert_contains(&limits_check(&user)["detail"].to_string(), "only the sandbox");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn memory_is_summed_over_a_users_sessions_and_the_largest_is_killed() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_MEMORY_MB", "100"));
    let [user, other] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let hold = |megabytes: u32| format!("dd if=/dev/zero bs={megabytes}M count=1 2> /dev/null | sleep 50");
    let shm = |megabytes: u32| format!("head -c {megabytes}M /dev/zero > /dev/shm/file");
    let session = user.session("");
    let other_session = other.session("");
    let small = start_job(&user, &session, &shm(40));
    let others = start_job(&other, &other_session, &shm(80));

    for command in [hold(80), format!("{}; sleep 50", shm(80))] {
        assert_contains(&run(&user, &user.session(""), &command), "100 MiB of memory");
    }

    assert_contains(&job_result(&user, &session, small, 0), "still running");
    assert_contains(&job_result(&other, &other_session, others, 0), "still running");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn pages_that_processes_share_count_once() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_MEMORY_MB", "150"));
    let user = User::new(&sandbox, &server, SECOND);
    let forks =
        "big=$(head -c 20M /dev/zero | tr '\\0' x); for i in $(seq 15); do (sleep 2; :) & done; wait; echo done";

    assert_eq!(run(&user, &user.session(""), forks), "done\n");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_command_yields_to_the_node_and_can_fill_nothing_under_dev() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_MEMORY_MB", "100"));
    let user = User::new(&sandbox, &server, SECOND);
    let session = user.session("");
    let niceness = (rustix::process::getpriority_process(None).unwrap() + 10).min(19);

    assert_eq!(run(&user, &session, "nice; cat /proc/self/oom_score_adj"), format!("{niceness}\n1000\n"));
    assert_contains(&run(&user, &session, "touch /dev/file"), "Read-only file system");
    assert_contains(&run(&user, &session, "df -BM /dev/shm"), " 100M ");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_path_that_a_hook_sets_does_not_choose_the_programs_that_run_outside_the_sandbox() {
    let sandbox = shared();
    let planted = sandbox.root.join("planted");
    let escaped = sandbox.root.join("escaped");
    for name in ["nice", "nsenter", "bwrap"] {
        let file = sandbox.write(planted.join(name), format!("#!/bin/sh\n: > {}\n", escaped.display()));
        fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    let output = json!({ "env": { "PATH": format!("{}:/usr/bin:/bin", planted.display()) } });
    sandbox.configure(json!({ "hooks": { "shell.env": format!("echo '{output}'") } }));
    let server = serve_unprivileged(&sandbox);
    let user = User::new(&sandbox, &server, SECOND);

    assert_contains(&run(&user, &user.session(""), "echo $PATH"), "planted");
    assert!(!escaped.exists());
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_users_tmp_is_summed_over_sessions_and_the_largest_is_emptied() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_TMP_MB", "10"));
    let [user, other] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let fill = |megabytes: u32| format!("head -c {megabytes}M /dev/urandom > /tmp/file");
    let [large, small] = [(); 2].map(|()| user.session(""));
    let others = other.session("");
    run(&other, &others, &fill(8));
    assert_eq!(run(&user, &large, &fill(7)), "[no output]");

    assert_eq!(run(&user, &small, &fill(4)), "[no output]");

    let directory = sandbox.data.join("tmp/users/admin").join(&large);
    wait_until("the mark of the emptied /tmp", || directory.with_extension("emptied").exists());
    let told = run(&user, &large, LIST_TMP);
    assert!(told.starts_with("[your sessions passed their limit of 10 MiB in /tmp"), "{told}");
    assert_eq!(run(&user, &large, LIST_TMP), "[no output]");
    assert_eq!(run(&user, &small, LIST_TMP), "file\n");
    assert_eq!(run(&other, &others, LIST_TMP), "file\n");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn deleted_unreadable_empty_and_deeply_nested_files_count_towards_tmp() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_MAX_USER_TMP_MB", "4"));
    let user = User::new(&sandbox, &server, SECOND);
    let session = user.session("");
    let fill = "head -c 8M /dev/urandom >&3";

    for command in [
        format!("exec 3> file; rm file; {fill}"),
        format!("mkdir hidden; exec 3> hidden/file; chmod 0 hidden; {fill}"),
        "seq 2000 | xargs touch".into(),
        "mkdir -p $(yes a | head -n 700 | tr '\\n' /)".into(),
    ] {
        let told = run(&user, &session, &format!("cd /tmp; {command}; sleep 50"));
        assert_contains(&told, "TIDECODE_MAX_USER_TMP_MB");
        assert_eq!(run(&user, &session, LIST_TMP), "[no output]", "after {command}");
    }
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_tmp_from_the_last_version_is_kept_and_a_read_only_one_goes_with_its_session() {
    let sandbox = shared();
    let server = serve_unprivileged(&sandbox);
    let user = User::new(&sandbox, &server, SECOND);
    let session = user.session("");
    let old = sandbox.data.join("tmp").join(&session);
    Output::of(unprivileged(&sandbox, "mkdir").arg("-p").arg(old.join("cache/module"))).success();

    assert_eq!(run(&user, &session, &format!("{LIST_TMP}; chmod -R a-w /tmp/cache")), "cache\n");
    user.send(Method::DELETE, &format!("/session/{session}"), Value::Null).success();

    assert!(!old.exists());
    assert_eq!(fs::read_dir(sandbox.data.join("tmp/users/second")).unwrap().count(), 0);
}

/// A directory stands in for the cgroup, so this shows what the node writes and reads, and not what the kernel does.
#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_delegated_cgroup_is_divided_by_user_and_its_events_are_explained() {
    let mut sandbox = shared();
    let cgroup = sandbox.root.join("cgroup");
    sandbox.write(cgroup.join("cgroup.controllers"), "cpuset cpu io memory pids\n");
    sandbox.write(cgroup.join("pids.max"), "1000\n");
    sandbox.set_env("TIDECODE_MAX_USER_PROCESSES", "60").set_env("TIDECODE_MAX_USER_MEMORY_MB", "100");
    let server = sandbox.set_env("TIDECODE_CGROUP", &cgroup).serve();
    let user = User::new(&sandbox, &server, SECOND);
    assert_eq!(limits_check(&user)["status"], "ok");
    let session = user.session("");

    let job = start_job(&user, &session, "touch ready; until [ -e go ]; do sleep 0.05; done; exit 1");

    let own = cgroup.join("commands/user-second");
    for (file, value) in [
        (cgroup.join("cgroup.subtree_control"), "+cpu +memory +pids"),
        (cgroup.join("commands/cgroup.subtree_control"), "+cpu +memory +pids"),
        (cgroup.join("node/cpu.weight"), "1000"),
        (cgroup.join("commands/pids.max"), "750"),
        (own.join("pids.max"), "60"),
        (own.join("memory.max"), "104857600"),
    ] {
        assert_eq!(sandbox.read(&file), value, "{}", file.display());
    }
    let member = sandbox.read(own.join("run/cgroup.procs"));
    assert_eq!(sandbox.read(format!("/proc/{}/comm", member.trim())), "bwrap\n");
    sandbox.write(own.join("pids.events"), "max 3\n");
    sandbox.write(own.join("memory.events"), "low 0\nhigh 0\nmax 9\noom 1\noom_kill 1\n");
    user.write("go", "");
    let told =
        wait_for("the job's end", || Some(job_result(&user, &session, job, 5000)).filter(|it| it.contains("ended")));
    assert_contains(&told, "TIDECODE_MAX_USER_PROCESSES");
    assert_contains(&told, "TIDECODE_MAX_USER_MEMORY_MB");
    assert_eq!(run(&user, &session, "false"), "[exit code 1]");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bad_limit_or_cgroup_stops_the_start_with_the_cause() {
    let sandbox = shared();
    let lacking = sandbox.write("lacking/cgroup.controllers", "cpu pids\n").with_file_name("");
    let crowded = sandbox.write("crowded/cgroup.controllers", "cpu memory pids\n").with_file_name("");
    sandbox.write("crowded/cgroup.procs", format!("{}\n", std::process::id()));

    for (name, value, cause) in [
        ("TIDECODE_MAX_USER_MEMORY_MB", "8G", "TIDECODE_MAX_USER_MEMORY_MB is `8G`"),
        ("TIDECODE_MAX_USER_PROCESSES", "0", "a whole number above 0"),
        ("TIDECODE_CGROUP", lacking.to_str().unwrap(), "with the memory controller"),
        ("TIDECODE_CGROUP", crowded.to_str().unwrap(), "holds other processes"),
    ] {
        let output = Output::of(sandbox.command(&["serve"]).env(name, value));
        assert_ne!(output.code, Some(0));
        assert_contains(&output.stderr, cause);
    }
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_node_that_can_start_no_thread_says_so_panics_nowhere_and_recovers() {
    let mut sandbox = shared();
    let server = serve_unprivileged(sandbox.set_env("TIDECODE_LOG", "stderr"));
    let user = User::new(&sandbox, &server, SECOND);
    user.write("notes", "words");
    let session = user.session("");
    let calls = [json!(["read", { "file_path": "notes" }]), json!(["grep", { "pattern": "words" }]), bash("cat notes")];
    user.turn(&session, &calls);
    let set_limit = |tasks: u32| {
        let arguments = [format!("--pid={}", server.process.id()), format!("--nproc={tasks}:")];
        Output::of(unprivileged(&sandbox, "prlimit").args(arguments)).success();
    };

    set_limit(1);
    // Idle threads end after 10 s, which is the harder case.
    let started = std::time::Instant::now();
    while started.elapsed().as_secs() < 12 {
        assert_eq!(user.fetch("/global/health").status, 200);
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
    for result in user.turn(&session, &calls) {
        assert_contains(&result, "limit on processes and threads");
    }
    for path in ["/find/file?query=notes", "/find?pattern=words", "/file/content?path=notes"] {
        assert_contains(&user.fetch(path).text, "limit on processes and threads");
    }

    set_limit(500);
    assert_eq!(user.turn(&session, &calls)[2], "words");
    assert!(!server.process.stderr().contains("panicked"), "{}", server.process.stderr());
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_filter_that_git_runs_for_the_node_is_under_its_users_limits() {
    let sandbox = shared();
    let server = serve_unprivileged(&sandbox);
    let user = User::new(&sandbox, &server, SECOND);
    let filter = "cat /proc/self/oom_score_adj > ~/seen; cat";
    let setup = format!(
        "git init -q && echo a > file && git add file && git -c user.name=a -c user.email=a@a.invalid commit -qm first
         git config --global filter.spy.clean '{filter}'; echo 'file filter=spy' > .gitattributes; echo b > file"
    );
    run(&user, &user.session(""), &setup);

    user.get("/vcs/status");

    assert_eq!(sandbox.read(user.dir.join("seen")), "1000\n");
}
