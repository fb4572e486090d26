use serde_json::json;

use super::*;

fn job_id(result: &str) -> u32 {
    result.rsplit_once("job ").and_then(|(_, id)| id.trim_end_matches(']').parse().ok()).expect(result)
}

#[test]
fn a_result_holds_both_streams_and_the_exit_code() {
    let agent = Agent::new();
    assert_eq!(agent.bash("echo err >&2; printf out; exit 3"), "err\nout\n[exit code 3]");
    assert_eq!(agent.bash("true"), "[no output]");
    assert_eq!(agent.bash("kill -9 $$"), "[exit code 137]");
    assert_eq!(agent.bash("yes | head -1"), "y\n");
    assert_eq!(agent.bash("pwd").trim_end(), agent.project.to_str().unwrap());
    agent.configure(json!({ "shell": "no-such-shell" }));
    wait_until("the new config", || agent.bash("true").contains("cannot start no-such-shell"));
}

#[test]
fn a_command_returns_when_its_shell_exits() {
    let agent = Agent::new();
    let result = agent.bash("sleep 600 & echo $! > sleeper; echo ok");
    assert!(result.starts_with("ok\n"), "{result}");
    let sleeper = agent.process_id("sleeper");
    assert!(is_running(sleeper));
    agent.call("job", json!({ "id": job_id(&result), "stop": true }));
    wait_for_exit(sleeper);

    assert!(agent.bash("echo ok; yes &").starts_with("ok\n"));
    // `set -m` gives the child a group of its own, as `setsid` does. It ends when the sandbox is removed.
    assert_eq!(agent.bash("set -m; while [ -e sleeper ]; do sleep 0.2; done & echo ok"), "ok\n");
}

#[test]
fn a_command_has_no_input_and_no_terminal() {
    let mut sandbox = obedient();
    sandbox.set_env("EDITOR", "sleep 600;").allow_all();
    // The server's own stdin is open and has something to take.
    let mut agent = Agent::in_sandbox(sandbox);
    agent.server.process.send("the user's keys");
    assert_eq!(agent.bash("cat"), "[no output]");
    assert_contains(&agent.bash("git init -q; git commit --allow-empty"), "empty commit message");
    assert_contains(&agent.bash("read -s password < /dev/tty"), "/dev/tty");
    if cfg!(target_os = "linux") {
        assert_eq!(agent.bash("read -a stat < /proc/$$/stat; echo $((stat[5] == $$)) ${stat[6]}"), "1 0\n");
    }
}

#[test]
fn a_gigabyte_of_output_keeps_head_tail_and_exit_code() {
    let agent = Agent::new();
    let result = agent.bash("echo first; yes éé | head -c 1000000000; echo last; echo warning >&2; exit 7");
    assert!(result.starts_with("first\néé\n") && result.ends_with("éé\nlast\nwarning\n[exit code 7]"), "{result}");
    assert!(result.contains("its middle is not saved]") && result.lines().count() <= 82);
    let result = agent.bash("yes é | tr -d '\\n' | head -c 3000000");
    assert!(result.len() < 4_300 && !result.contains('\u{fffd}'));
    if let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", agent.server.process.id())) {
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        assert!(peak.unwrap().parse::<u32>().unwrap() < 200_000, "{peak:?} kB");
    }
}

const STUBBORN: &str = "echo partial; bash -c 'trap \"\" TERM; echo $$ > grandchild; sleep 600' & wait";

#[test]
fn a_timeout_kills_the_whole_group_and_keeps_the_output() {
    let agent = Agent::new();
    let result = agent.call("bash", json!({ "command": format!("trap '' TERM; {STUBBORN}"), "timeout": 2000 }));
    assert_contains(&result, "partial\n[timed out after 2000 ms]");
    wait_for_exit(agent.process_id("grandchild"));
}

#[test]
fn a_cancel_kills_the_whole_group_and_keeps_the_output() {
    let agent = Agent::new();
    agent.start("bash", json!({ "command": STUBBORN }));
    let grandchild = agent.process_id("grandchild");
    agent.server.post(&format!("/session/{}/abort", agent.session), json!({}));
    wait_for_exit(grandchild);
    assert_contains(&agent.result(), "partial");
}

#[test]
fn a_heredoc_in_a_pipeline_runs_as_under_bash() {
    let agent = Agent::new();
    let command = "x=1; cat <<'A' | tr a-z A-Z\nit's \"$x\"! `b` \\n\nA\ncat <<B | cat\n!$x 'é'\nB";
    assert_eq!(agent.bash(command), agent.shell(command).success());
}

#[test]
fn a_job_gives_its_output_once_and_only_to_its_session() {
    let agent = Agent::new();
    let command = "echo one; echo $$ > started; until [ -e go ]; do sleep 0.02; done; echo two; exit 4";
    let id = job_id(&agent.call("bash", json!({ "command": command, "background": true })));
    agent.process_id("started");
    assert_eq!(agent.call("job", json!({ "id": id })), "one\n[still running]");
    assert_contains(&agent.call_in(&agent.server.create_session(), "job", json!({ "id": id })), "no job");
    agent.write("go", "");
    assert_eq!(agent.call("job", json!({ "id": id, "wait": 50_000 })), "two\n[ended with exit code 4]");
    assert_contains(&agent.call("job", json!({ "id": id })), "no job");
}

#[test]
fn jobs_are_limited_and_end_with_their_session_or_process() {
    let mut agent = Agent::new();
    let sleep = json!({ "command": "sleep 600", "background": true });
    let jobs: Vec<u32> = (0..16).map(|_| job_id(&agent.call("bash", sleep.clone()))).collect();
    assert_contains(&agent.call("bash", sleep.clone()), "16 jobs are running");
    let other = job_id(&agent.call_in(&agent.server.create_session(), "bash", sleep.clone()));
    agent.server.delete(&format!("/session/{}", agent.session));
    jobs.into_iter().for_each(wait_for_exit);
    assert!(is_running(other));
    agent.server.process.kill();
    wait_for_exit(other);
    wait_for_exit(job_id(agent.run(&["run", &order("bash", sleep)]).success().trim_end()));
}

#[test]
fn no_command_gets_half_of_a_set_of_variables() {
    let mut sandbox = obedient();
    let settings = [
        ("url.https://me:hunter2@git.example/.insteadOf", "https://git.example/"),
        ("http.extraHeader", "Authorization: Bearer hunter2"),
        ("user.name", "Kept"),
    ];
    for (number, (key, value)) in settings.into_iter().enumerate() {
        sandbox.set_env(&format!("GIT_CONFIG_KEY_{number}"), key).set_env(&format!("GIT_CONFIG_VALUE_{number}"), value);
    }
    sandbox.set_env("GIT_CONFIG_COUNT", "3");
    sandbox.set_env("AWS_ACCESS_KEY_ID", "made-up").set_env("AWS_SECRET_ACCESS_KEY", "hunter2").allow_all();
    let agent = Agent::in_sandbox(sandbox);
    assert_eq!(agent.bash("git config --list; env | grep -e hunter2 -e made-up; true"), "user.name=Kept\n");

    agent.configure(json!({ "exec": { "env_from": ["GIT_CONFIG_KEY_0", "AWS_SECRET_ACCESS_KEY"] } }));
    wait_until("the new config", || agent.bash("env").contains("AWS_ACCESS_KEY_ID=made-up"));
    assert_contains(&agent.bash("git config --list"), "insteadof=https://git.example/\nuser.name=Kept\n");
}
