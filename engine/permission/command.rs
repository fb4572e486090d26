//! The spellings under which rules see a command.

use tidecode_core::permission::{Permission, RuleCheck};

use crate::shell::{CommandRole, ShellCommand, Word};

fn spell(program: &str, words: &[Word]) -> String {
    let words = words.iter().map(|word| word.text.as_str());
    Some(program).filter(|name| !name.is_empty()).into_iter().chain(words).collect::<Vec<_>>().join(" ")
}

pub fn command_check(command: &ShellCommand) -> RuleCheck {
    let source: Vec<_> = command.words.iter().map(|word| word.source.as_str()).collect();
    let mut check = RuleCheck::named(Permission::Bash, &source.join(" "));
    let unquoted = spell("", &command.words);
    if unquoted != check.names[0] {
        let same_meaning = command.words.iter().all(|word| word.bare && !word.text.is_empty());
        if same_meaning {
            check.names.push(unquoted);
        } else {
            check.aliases.push(unquoted);
        }
    }
    let arguments = command.git_arguments().unwrap_or(command.arguments());
    for spelling in [spell(command.program(), command.arguments()), spell(command.program(), arguments)] {
        if !check.names.contains(&spelling) && !check.aliases.contains(&spelling) {
            check.aliases.push(spelling);
        }
    }
    check.blank = arguments.iter().position(|word| !word.is_literal()).map(|at| {
        let start = format!("{} {}", spell(command.program(), &arguments[..at]), arguments[at].known());
        (start, arguments[at].known_end().to_owned())
    });
    RuleCheck {
        by_tool: true,
        deny_only: command.role == CommandRole::Transparent,
        changes: !command.is_read_only(),
        proposed_prefix: command.proposed_prefix(),
        ..check
    }
}
