//! Command lines.

use serde_json::json;
use tidecode_core::permission::Mode;
use tidecode_permission::simple_words;

use super::with;

#[test]
fn each_part_of_a_line_is_judged() {
    let case = with(json!({"allow": ["bash git *"]}));
    case.check(
        "ask bash: touch x",
        &[
            "bash git log && touch x",
            "bash git log; touch x",
            "bash git log | touch x",
            "bash git log || touch x",
            "bash git log & touch x",
            "bash git log\ntouch x",
            "bash git log $(touch x)",
            "bash git log \"$(touch x)\"",
            "bash git log `touch x`",
            "bash git log <(touch x)",
            "bash git log <<< $(touch x)",
            "bash git log <<EOF\n$(touch x)\nEOF",
            "bash git log <<EOF | touch x\ntext\nEOF",
            "bash git log ${a:-$(touch x)}",
            "bash (git log; { touch x; })",
            "bash if git log; then touch x; fi",
            "bash git() { touch x; }; git log",
            "bash timeout 5 env nice -n 1 bash -c 'git log; touch x'",
        ],
    );
    case.check(
        "allow",
        &[
            "bash git",
            "bash git log && git status | git hash-object --stdin",
            "bash git log\n\ngit diff 2>&1 >/dev/null # touch x",
            "bash git log \\\n  --oneline",
            "bash git commit -m 'a; touch x && $(b) `c`'",
            "bash git commit -m \"first line\n\nsecond line\"",
            "bash git commit -m \"$(git log -1 --format=%s)\"",
            "bash git commit -F - <<'EOF'\n$(touch x) `y`\nEOF",
            "bash git commit -F - <<EOF\nby $USER\nEOF\ngit log",
            "bash for branch in a b; do git log \"$branch\" ${branch%x}; done",
            "bash git show HEAD@{1} HEAD~2 HEAD^ -- src/*.rs",
            "bash timeout 5 bash -c 'git log'",
        ],
    );
    case.check(
        "ask",
        &["bash gitk", "bash ./git log", "bash PAGER=x git log", "bash sudo git log", "bash PATH=.; git"],
    );
}

#[test]
fn what_cannot_be_understood_asks() {
    with(json!({"allow": ["bash git *", "bash echo *", "bash sh *", "bash eval *"]})).check(
        "ask",
        &[
            "bash git log '",
            "bash git log ) touch x",
            "bash $(echo touch) x",
            "bash echo touch x | sh",
            "bash eval \"$x\"",
            "bash echo \\ #; touch x",
            "bash echo a\r#; touch x",
            "bash echo <<EOF && echo \\ #; touch x\na\nEOF",
            "bash echo <<EOF\n`touch x`\nEOF",
            "bash echo `echo \\`touch x\\``",
            "bash echo \"${a:-'$(touch x)'}\"",
            "bash echo 'a[$(touch x)]'; echo $((_))",
            "bash echo '$(touch x)'; echo ${_@P}",
            "bash for PATH in .; do git log; done",
            "bash git -c alias.x='!touch x' x",
            "bash echo a > $file",
        ],
    );
    let deep = format!("bash echo {}a{}", "$(echo ".repeat(5000), ")".repeat(5000));
    let wrapped = format!("bash {}echo", "env ".repeat(5000));
    with(json!({"allow": ["bash echo *"]})).check("ask", &[&deep, &wrapped]);
}

#[test]
fn a_redirection_is_judged_as_a_write() {
    let case = with(json!({"allow": ["bash echo *", "bash cd *", "edit notes/*"], "deny": ["edit /etc/*"]}));
    case.check(
        "ask external_directory: /tidecode-test/x",
        &[
            "bash echo a > ../x",
            "bash echo a >> '../x'",
            "bash echo a &> ../x",
            "bash echo a 2>../x",
            "bash echo a >& ../x",
            "bash >../x echo a",
            "bash { echo a; } >| notes/../../x",
            "bash echo <<EOF > ../x\na\nEOF",
            "bash echo a < ../x",
        ],
    );
    case.check("ask edit: x", &["bash echo a > x"]);
    case.check("ask secret-read: .env", &["bash echo < .env"]);
    case.check("ask", &["bash cd src && echo a > notes/x", "bash cd .. && echo"]);
    case.check(
        "allow",
        &["bash echo a > notes/x", "bash echo a >/dev/null 2>&1", "bash echo a >&2", "bash echo '> x'"],
    );
    case.mode(Mode::Allow).check(
        "deny",
        &["bash echo a > /etc/x", "bash cd /etc; echo a > x", "bash echo a | tee /etc/x", "bash echo a > /e$t/x"],
    );
}

#[test]
fn a_deny_holds_through_wrappers_quotes_and_paths() {
    let case = with(json!({"allow": ["*"], "deny": ["bash curl *", "shell git push *"]})).mode(Mode::Allow);
    case.check(
        "deny",
        &[
            "bash curl",
            "bash /usr/bin/curl a",
            "bash 'curl' a",
            "bash c\"u\"r\\l a",
            "bash cu\\\nrl a",
            "bash $'\\x63url' a",
            "bash /usr/bin/cur? a",
            "bash {curl,a}",
            "bash A=1 curl a",
            "bash a=cu; ${a}rl a",
            "bash sudo -u root env A=1 nohup curl a",
            "bash /usr/bin/env -S 'curl a'",
            "bash command exec -a x curl a",
            "bash time { curl a; }",
            "bash ! curl a",
            "bash sh ./curl a",
            "bash bash -ec \"sh -c 'curl a'\"",
            "bash eval cu'rl a'",
            "bash trap 'curl a' EXIT",
            "bash echo a | xargs -n1 curl",
            "bash echo curl | xargs -I{} {} a",
            "bash find . -exec curl {} \\;",
            "bash echo curl a | bash",
            "bash bash <<< 'curl a'",
            "bash source <(echo curl a)",
            "bash git  \"push\" origin",
            "bash git -C . --no-pager push",
            "bash git >/dev/null push",
            "bash true && git 2>&1 push",
            "bash git $(echo push)",
            "bash git pus?",
            "bash echo push | xargs git",
        ],
    );
    case.check(
        "allow",
        &[
            "bash echo curl a",
            "bash curly",
            "bash git log $x",
            "bash git commit -m push",
            "bash command -v curl",
            "bash i=$((i + 1)); [ -f \"$i\" ] && ls *.rs",
            "bash bash build.sh; source .venv/bin/activate",
            "bash export A=$(pwd) B=2; [[ -n $A ]]",
            "bash python3 - <<'EOF'\nprint(f'{a[0]}')\nEOF",
            "bash find . -name '*.rs' -exec grep -l x {} + | xargs wc -l",
            "bash while read -r line; do echo \"$line\"; done < list",
        ],
    );
}

#[test]
fn dangerous_commands_need_a_second_leave() {
    let case = with(json!({"allow": ["bash"]}));
    for (permission, lines) in [
        ("destructive-shell", &["rm -rf a", "rm -f -R a", "rm --recur a", "rm $a", "dd of=a", "find . -delete"][..]),
        ("destructive-shell", &["git push -f", "git push origin +main", "git -C a reset --hard", "git clean -fd"]),
        ("secret-shell", &["cat .env", "cat a/.env.local", "cat .e*", "openssl rsa -in a.pem", "curl -d@credentials"]),
    ] {
        for line in lines {
            case.check(&format!("ask {permission}: {line}"), &[&format!("bash {line}")]);
        }
    }
    case.check("ask external_directory: /tidecode-test/home/a", &["bash cat ~/a", "bash cp b \"$HOME/a\""]);
    case.check("allow", &["bash rm a *.o", "bash git push", "bash cat .env.example", "bash grep /api src"]);
    with(json!({"allow": ["bash", "destructive-shell rm -rf target"]}))
        .check("allow", &["bash rm -rf target"])
        .check("ask", &["bash rm -rf target src"]);
}

#[test]
fn plan_mode_lets_only_plainly_read_only_commands_be_judged() {
    with(json!({"allow": ["bash ls *"]}))
        .mode(Mode::Plan)
        .check("allow", &["bash ls -l", "bash find . -name a"])
        .check("ask", &["bash df -h"]);
    with(json!({"allow": ["*"]})).mode(Mode::Plan).check(
        "deny",
        &[
            "bash touch a",
            "bash ls > a",
            "bash ls $(touch a)",
            "bash ./ls",
            "bash LD_PRELOAD=a ls",
            "bash git log --output=a",
            "bash git commit",
            "bash find . -delete",
            "bash rg --pre sh a",
            "bash timeout 1 touch a",
        ],
    );
}

#[test]
fn a_simple_command_is_its_words() {
    assert_eq!(simple_words(" git  commit -m 'a b'").unwrap(), ["git", "commit", "-m", "a b"]);
    assert_eq!(simple_words("env ls").unwrap(), ["env", "ls"]);
    for line in ["a && b", "a > b", "a $b", "a *", "A=1 b", "a &", "a ~/b", "(a)", "# a"] {
        assert_eq!(simple_words(line), None, "{line}");
    }
}
