//! Damaged command lines and rules. No line here is ever run.

use serde_json::json;
use tidecode_config::Config;
use tidecode_core::permission::{Mode, matches};
use tidecode_permission::simple_words;

use super::{Case, with};
use crate::fuzz::{Mutator, fuzz};

const LINES: &[&str] = &[
    "A=1 env -u B timeout -s TERM 5 git -C ../a commit -m 'é' && cd src; cat <a >>b 2>&1 | tee ~/c",
    "for a in {1..3} *.rs; do if [[ -f $a ]]; then echo \"${a%.rs} $(wc -l < $a)\"; fi; done",
    "cat <<-EOF | xargs -I{} sh -c 'echo {}'\n\t$HOME `date` $((1 + a[2]))\n\tEOF",
    "f() { case $1 in a|b) eval \"ls $'\\x41\\u00e9'\";; esac; }; find . -exec bash -c f \\; <(echo)",
];
const SYNTAX: &str =
    "$( ${ $(( (( ( ) { } [[ [ ] ` ' \" $' \\ ; && | & < > << <<< # * ? ~ , .. = ! EOF\n \\\n {a,b} a/ ../";
const WRAPPERS: [&str; 7] = ["env ", "eval ", "sudo ", "xargs ", "sh -c ", "env -S ", "cd a; "];

#[test]
fn nothing_after_a_denied_command_hides_it() {
    fuzz(500, || {
        let words: Vec<_> = SYNTAX.split(' ').chain(WRAPPERS).collect();
        let (denying, asking) =
            (with(json!({"deny": ["bash mark *"]})).mode(Mode::Allow), with(json!({"bash": "ask"})));
        move |random: &mut Mutator| {
            let line = *random.pick(LINES);
            let line = random.text(line, &words);
            // Bash runs the first line before it reads the second.
            assert_eq!(denying.outcome(&format!("bash mark a\n{line}")), "deny");
            assert_ne!(asking.outcome(&format!("bash {line}")), "allow");
            simple_words(&line);
        }
    });
}

#[test]
fn a_line_that_would_take_minutes_to_parse_is_given_up_and_the_next_is_read_afresh() {
    fuzz(1, || {
        |_: &mut Mutator| {
            let case = with(json!({"allow": ["bash echo *"], "deny": ["bash mark *"]}));
            case.check("deny", &[&format!("bash echo {}", ")".repeat(250_000))]).check("allow", &["bash echo a"]);
        }
    });
}

#[test]
fn no_layer_of_rules_that_loads_lifts_the_deny_of_another() {
    let words = "* ? allow ask deny bash edit read mcp__a* rm git ~ $HOME \\ Bash(rm:*) external_directory src/** ../";
    fuzz(1_000, || {
        let words: Vec<_> = words.split(' ').collect();
        move |random: &mut Mutator| {
            let mut rules = json!({
                "allow": ["bash rm *", "edit src/*", "*"],
                "ask": ["read ~/*.env"],
                "bash": { "*": "ask", "rm -? *": "allow", "git *": "deny" },
                "*": "allow",
            });
            (0..random.usize(1..4)).for_each(|_| random.json(&mut rules, &words));
            let mut layers = [rules, json!({"deny": ["bash rm *", "edit src/*"]})];
            random.shuffle(&mut layers);
            if let Ok(config) = serde_json::from_value::<Config>(json!({ "permission": layers })) {
                let case = Case { config: config.into(), ..with(json!({})) }.mode(Mode::Allow);
                case.check("deny", &["bash rm -f a", "edit src/a.rs"]);
            }
        }
    });
}

/// The meaning of a pattern, by trying every way.
fn fits(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        ([] | [' ', '*'], []) => true,
        (['*', rest @ ..], _) => (0..=text.len()).any(|skipped| fits(rest, &text[skipped..])),
        (['\\', wanted @ ('*' | '?' | '\\'), rest @ ..], _) => text.first() == Some(wanted) && fits(rest, &text[1..]),
        ([wanted, rest @ ..], [found, later @ ..]) => (*wanted == '?' || wanted == found) && fits(rest, later),
        _ => false,
    }
}

#[test]
fn a_pattern_matches_what_it_means() {
    fuzz(100, || {
        |random: &mut Mutator| {
            let mut word = |letters: &[char]| (0..random.usize(..7)).map(|_| *random.pick(letters)).collect::<Vec<_>>();
            for _ in 0..200 {
                let (pattern, text) = (word(&['a', 'é', ' ', '*', '*', '?', '\\']), word(&['a', 'é', ' ', '*', '\\']));
                let expected = fits(&pattern, &text);
                let (pattern, text) = (String::from_iter(pattern), String::from_iter(text));
                assert_eq!(matches(&pattern, &text, ""), expected, "{pattern:?} and {text:?}");
            }
        }
    });
}
