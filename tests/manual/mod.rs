//! What a new user reads: help, man pages, the docs, errors and progress.

mod errors;
mod help;
mod pages;
mod progress;

use crate::support::{Output, Sandbox};

const SEPARATORS: [&str; 5] = ["|", "||", "&&", "&", ";"];

/// The arguments of each run of `tidecode` in a line of shell, command substitutions included.
fn invocations(line: &str) -> Vec<Vec<String>> {
    if let Some((before, rest)) = line.rsplit_once("$(")
        && let Some((inner, after)) = rest.split_once(')')
    {
        return [invocations(inner), invocations(&format!("{before}X{after}"))].concat();
    }
    let words: Vec<String> = shlex::Shlex::new(line).collect();
    let arguments = |command: &[String]| {
        let mut words = command.iter().skip_while(|word| word.contains('=') || *word == "sudo");
        let is_ours = words.next()?.rsplit('/').next() == Some("tidecode");
        is_ours
            .then(|| words.take_while(|word| !word.trim_start_matches('2').starts_with(['<', '>'])).cloned().collect())
    };
    words.split(|word| SEPARATORS.contains(&word.as_str())).filter_map(arguments).collect()
}

/// What the program's parser has against these arguments. Nothing is run.
fn usage_error(sandbox: &Sandbox, arguments: &[String]) -> Option<String> {
    let output = Output::of(sandbox.command(&["check-usage", "--"]).args(arguments));
    (output.code != Some(0)).then_some(output.stderr)
}

#[test]
fn the_check_of_examples_finds_each_command_and_refuses_a_wrong_one() {
    let found = invocations(r#"A=1 tidecode -p "a | b" --chat "$(tidecode chat create)" > out | jq . # tidecode no"#);
    assert_eq!(found, [&["chat", "create"][..], &["-p", "a | b", "--chat", "X"]]);
    let sandbox = Sandbox::bare();
    assert_eq!(usage_error(&sandbox, &found[1]), None);
    for wrong in ["run --bogus", "sesion", "backup", "tui --new -c", "--output-format json status"] {
        assert!(usage_error(&sandbox, &invocations(&format!("tidecode {wrong}"))[0]).is_some(), "{wrong}");
    }
}
