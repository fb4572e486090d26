//! `--help` and the man pages, for the whole tree of commands.

use super::{invocations, usage_error};
use crate::support::{Output, Sandbox, assert_contains};

/// The indented lines under a heading.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    help.lines().skip_while(move |line| !line.starts_with(heading)).skip(1).take_while(|line| line.starts_with(' '))
}

/// Each command's words, with its help.
fn every_help(sandbox: &Sandbox) -> Vec<(Vec<String>, String)> {
    let (mut left, mut all) = (vec![Vec::new()], Vec::new());
    while let Some(command) = left.pop() {
        let help = Output::of(sandbox.command(&[]).args(&command).arg("-h")).success().to_owned();
        let names = section(&help, "Commands:").filter_map(|line| line.split_whitespace().next());
        left.extend(names.filter(|name| *name != "help").map(|name| [&command[..], &[name.to_owned()]].concat()));
        all.push((command, help));
    }
    assert!(all.iter().any(|(command, _)| *command == ["settings", "exec", "select"]));
    all
}

#[test]
fn every_command_explains_its_arguments_and_has_an_example_that_parses() {
    let sandbox = Sandbox::bare();
    for (command, help) in every_help(&sandbox) {
        assert!(!help.starts_with("Usage:"), "{command:?} does not say what it does");
        let listed =
            ["Commands:", "Arguments:", "Options:"].map(|heading| section(&help, heading).collect::<Vec<_>>()).concat();
        for (index, line) in listed.iter().enumerate() {
            // A long description starts on the next line.
            let is_description = |line: &str| line.starts_with(&" ".repeat(8));
            let goes_on = listed.get(index + 1).is_some_and(|next| is_description(next));
            let described = line.trim().split_once("  ").is_some_and(|(_, text)| !text.trim().starts_with('['));
            assert!(described || goes_on || is_description(line), "{command:?} does not explain{line}");
        }

        let examples: Vec<_> = section(&help, "Example").flat_map(invocations).collect();
        assert!(examples.iter().any(|example| example.starts_with(&command)), "{command:?} has no example of itself");
        examples.iter().for_each(|example| assert_eq!(usage_error(&sandbox, example), None, "{example:?}"));
    }
    assert!(!sandbox.data.exists());
}

#[test]
fn every_command_has_a_man_page_with_its_example() {
    let sandbox = Sandbox::bare();
    sandbox.run(&["man-pages", "share/man1"]).success();
    let commands = every_help(&sandbox);
    for (command, _) in &commands {
        let name = command.iter().fold("tidecode".to_owned(), |name, word| format!("{name}-{word}"));
        assert_contains(&sandbox.read(format!("share/man1/{name}.1")), ".SH EXAMPLES\n");
    }
    assert_eq!(sandbox.path("share/man1").read_dir().unwrap().count(), commands.len());
    assert_contains(&sandbox.read("share/man1/tidecode-session-prune.1"), r"\-\-older\-than");
}
