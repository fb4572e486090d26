//! What commands reach on a real disk without naming it.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Case, with};

fn on_disk(permission: Value) -> (TempDir, Case) {
    let dir = TempDir::new().unwrap();
    let root = dir.path().canonicalize().unwrap();
    for file in ["src/a.rs", "src/b.rs", "vault/a.txt", "build/out", "app/.env", "app/main.rs", "tls/a.key", "values"] {
        std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
        std::fs::write(root.join(file), "text").unwrap();
    }
    for (link, target) in [("notes", "app/.env"), (".env.local", "values"), ("a.private", "values")] {
        std::os::unix::fs::symlink(target, root.join(link)).unwrap();
    }
    (dir, Case { root, ..with(permission) })
}

#[track_caller]
fn check(case: &Case, expected: &str, lines: &[&str]) {
    let calls: Vec<_> = lines.iter().map(|line| format!("bash {line}")).collect();
    case.check(expected, &calls.iter().map(String::as_str).collect::<Vec<_>>());
}

#[test]
fn an_allowed_command_does_not_read_a_denied_file_by_glob_directory_link_or_variable() {
    let (_dir, case) = on_disk(json!({"allow": ["*"], "deny": ["read vault", "read build", "read *.private"]}));
    let denied = [
        "grep -r x .",
        "grep -rn -A 3 x",
        "grep -R --include=*.txt x",
        "cd vault && rg x",
        "rg x",
        "git grep x",
        "cat v*/*",
        "head va[u]lt/?.txt",
        "cat *.priv*",
        "sed -n p vault/a.txt",
        "awk 1 */*.txt",
        "dd if=vault/a.txt",
        "git show HEAD:vault/a.txt",
        "cp -r . /tmp/copy",
        "tar cf - ./",
        "mv vault open",
        "grep -e. vault/a.txt",
        "grep --regexp=. vault/a.txt",
        "grep vault/a.txt -e .",
        "grep -f vault/a.txt src/a.rs",
        "cp -t src vault/a.txt",
        "cp --target-directory=src vault/a.txt",
        "cat \"$f\"",
        "ls | xargs cat",
        "find . -exec grep x {} +",
    ];
    check(&case, "deny", &denied);
    let allowed = [
        "grep -r x src",
        "grep vault/a.txt src/a.rs",
        "grep -ie vault/a.txt src/a.rs",
        "grep -r --include='*.rs' x .",
        "grep -r --exclude-dir=vault --exclude-dir build --exclude='*.private' x .",
        "rg -g '*.rs' x",
        "ls | rg x",
        "cat src/*.rs",
        "diff <(ls) src/a.rs",
        "cargo build",
        "echo vault/a.txt >> .gitignore",
        "ls -R; wc -l \"$f\"",
        "mv src/a.rs .",
    ];
    check(&case, "allow", &allowed);
}

#[test]
fn an_allowed_command_does_not_change_a_denied_file_by_glob_or_directory() {
    let (_dir, case) = on_disk(json!({"allow": ["*"], "deny": ["edit src/a.rs"]}));
    let denied = ["rm -r src", "rm src/*", "mv src old", "sed -i s/a/b/ src/*.rs", "chmod -R 777 .", "rm \"$f\""];
    check(&case, "deny", &denied);
    check(&case, "allow", &["rm -r build", "rm src/b*", "sed s/a/b/ src/a.rs", "cp -r src old", "mv values src"]);
}

#[test]
fn a_command_that_would_show_a_secret_file_asks() {
    let (_dir, case) = on_disk(json!({"allow": ["bash"]}));
    for line in ["grep -r KEY app", "cat tls/*", "cat notes", "rg --hidden KEY app"] {
        check(&case, &format!("ask secret-shell: {line}"), &[line]);
    }
    check(&case, "ask secret-read: .env.local", &["tr a b < .e''nv.local"]);
    check(&case, "allow", &["grep -r KEY src", "rg KEY app", "cat app/*", "ls tls/*", "cp -r app copy"]);
}

#[test]
fn nothing_outside_the_project_is_looked_at_for_an_enclosed_command() {
    let (_dir, mut case) = on_disk(json!({}));
    let config =
        json!({"permission": {"allow": ["*"], "deny": ["edit *.txt", "edit a.rs"]}, "exec": {"provider": "sandbox"}});
    (case.root, case.config) = (case.root.join("src"), std::sync::Arc::new(serde_json::from_value(config).unwrap()));
    check(&case, "allow", &["rm -r ../vault"]);
    check(&case, "deny", &["rm -r ..", "rm *"]);
}

#[test]
fn a_search_reaches_what_its_ignore_files_let_it_and_a_named_pipe_among_them_hides_nothing() {
    let (_dir, case) = on_disk(json!({"allow": ["*"], "deny": ["read vault", "read .hidden"]}));
    let after = |script: &str, expected: &str| {
        let status = std::process::Command::new("sh").args(["-ec", script]).current_dir(&case.root).status();
        assert!(status.unwrap().success(), "{script}");
        check(&case, expected, &["rg x"]);
    };
    after("touch .hidden; echo vault > .gitignore", "deny");
    after("mkdir -p .git/info; touch .git/HEAD", "allow");
    check(&case, "deny", &["rg --no-ignore x", "rg --hidden x", "rg -g .hidden x"]);
    after("echo '!vault' > .ignore", "deny");
    after("echo '!.hidden' > .ignore", "deny");
    after("rm .ignore; mkfifo .ignore", "allow");
    after("mv .gitignore .git/info/exclude; mkfifo .gitignore", "allow");
    after("rm .git/info/exclude; mkfifo .git/info/exclude", "deny");
}
