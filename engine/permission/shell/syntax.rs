//! Finds the commands and redirections in a line's syntax tree.
//!
//! The grammar is made for editors, and reads some lines otherwise than bash does. So whatever it
//! skips or leaves unparsed is looked at again, and a line with anything odd there is not trusted.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tidecode_core::permission::Uncertainty;
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::word::is_name_char;
use super::{CommandRole, FileAccess, Script, Word};

const LINE_BYTES_MAX: usize = 256 * 1024;
/// Counts syntax and wrappers alike. A chain of `&&` nests once for each command.
const DEPTH_MAX: usize = 200;
const COMMANDS_MAX: usize = 1000;
/// On some nonsense, such as a long run of `)`, the grammar's time grows with the square of the length.
const PARSE_TIME_MAX: Duration = Duration::from_secs(1);

thread_local! {
    static PARSER: RefCell<Parser> = {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser's version");
        RefCell::new(parser)
    };
}

pub struct ScriptReader<'a> {
    pub script: Script,
    pub repeats: bool,
    pub piped: bool,
    home: &'a str,
    depth: usize,
    began: Instant,
}

impl<'a> ScriptReader<'a> {
    pub fn new(home: &'a str) -> Self {
        Self { script: Script::default(), repeats: false, piped: false, home, depth: 0, began: Instant::now() }
    }

    pub fn raise_uncertainty(&mut self, uncertainty: Uncertainty) {
        self.script.uncertainty = self.script.uncertainty.max(uncertainty);
    }

    fn hidden_if(&mut self, odd: bool) {
        if odd {
            self.raise_uncertainty(Uncertainty::Hidden);
        }
    }

    pub fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == DEPTH_MAX || self.script.commands.len() >= COMMANDS_MAX {
            return self.raise_uncertainty(Uncertainty::Hidden);
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    fn parse(&self, line: &str) -> Option<Tree> {
        let mut in_time = |_: &ParseState| {
            if self.began.elapsed() < PARSE_TIME_MAX { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let options = ParseOptions::new().progress_callback(&mut in_time);
        PARSER.with_borrow_mut(|parser| {
            // Otherwise it would go on with a line that it gave up on.
            parser.reset();
            parser.parse_with_options(&mut |at, _| line.as_bytes().get(at..).unwrap_or_default(), None, Some(options))
        })
    }

    pub fn line(&mut self, line: &str) {
        let Some(tree) = (line.len() <= LINE_BYTES_MAX).then(|| self.parse(line)).flatten() else {
            return self.raise_uncertainty(Uncertainty::Hidden);
        };
        let root = tree.root_node();
        let margins = [&line[..root.start_byte()], &line[root.end_byte()..]];
        self.hidden_if(root.has_error() || !margins.iter().all(|margin| is_blank(margin)));
        self.visit(root, line, Vec::new());
    }

    /// `trailing` are words that follow a redirection, and so belong to the last command before it.
    fn visit(&mut self, node: Node, line: &str, trailing: Vec<Word>) {
        self.nested(|reader| reader.node(node, line, trailing));
    }

    fn node(&mut self, node: Node, line: &str, mut trailing: Vec<Word>) {
        let kind = node.kind();
        let text = &line[node.byte_range()];
        let children = self.children(node, line);
        let outside = (self.repeats, self.piped);
        match kind {
            "command" | "declaration_command" | "unset_command" | "variable_assignments" => {
                let mut words = self.words(&children, line);
                words.append(&mut trailing);
                return self.command(words);
            }
            "variable_assignment" => {
                let mut words = self.words(&[node], line);
                words.append(&mut trailing);
                return self.command(words);
            }
            "redirected_statement" => {
                let body = node.child_by_field_name("body");
                let mut words = self.words(&children[usize::from(body.is_some())..], line);
                words.append(&mut trailing);
                return match body {
                    Some(body) => self.visit(body, line, words),
                    None => self.command(words),
                };
            }
            "file_redirect" | "herestring_redirect" | "heredoc_redirect" => {
                let words = self.redirection(node, line);
                return self.command(words);
            }
            "test_command" => self.test(text),
            "comment" => {
                let before = &line[..node.start_byte()];
                let starts_a_word =
                    before.strip_suffix([' ', '\t', '\n', ';']).is_some_and(|rest| !rest.ends_with('\\'));
                return self.hidden_if(!before.is_empty() && !starts_a_word);
            }
            "raw_string" => return,
            "ansi_c_string" => return self.hidden_if(text.contains("\\'")),
            // Inside backquotes, a backslash is removed before the line is read.
            "command_substitution" => {
                self.hidden_if(text.trim_start_matches('$').starts_with('`') && text.contains('\\'))
            }
            "expansion" => self.expansion(text),
            "arithmetic_expansion" => self.arithmetic(&text[1..]),
            "compound_statement" if text.starts_with("((") => self.arithmetic(text),
            "for_statement" | "c_style_for_statement" | "while_statement" | "function_definition" => {
                self.repeats = true;
                // Such a loop can set PATH or the like.
                let variable = node.child_by_field_name("variable").map(|name| &line[name.byte_range()]);
                if kind == "c_style_for_statement" || variable.is_some_and(|name| name.contains(char::is_uppercase)) {
                    self.raise_uncertainty(Uncertainty::Unsure);
                }
                for value in node.children_by_field_name("value", &mut node.walk()) {
                    drop(self.word(&line[value.byte_range()]));
                }
            }
            _ if children.is_empty() && node.is_named() => self.hidden_if(substitutes(text)),
            _ => {}
        }
        let passes_words_on = matches!(kind, "list" | "pipeline" | "negated_command");
        self.hidden_if(!passes_words_on && !trailing.is_empty());
        for (index, child) in children.iter().enumerate() {
            let last = index + 1 == children.len();
            self.piped |= kind == "pipeline" && index > 0;
            if child.is_named() {
                self.visit(*child, line, if last { std::mem::take(&mut trailing) } else { Vec::new() });
            }
        }
        (self.repeats, self.piped) = outside;
    }

    /// The node's children, with a look at what lies between them.
    fn children<'t>(&mut self, node: Node<'t>, line: &str) -> Vec<Node<'t>> {
        let children: Vec<_> = node.children(&mut node.walk()).collect();
        let one_line = matches!(node.kind(), "command" | "redirected_statement" | "file_redirect" | "concatenation")
            || matches!(node.kind(), "declaration_command" | "unset_command" | "variable_assignment");
        let mut from = node.start_byte();
        for child in &children {
            let gap = line.get(from..child.start_byte()).unwrap_or_default();
            self.hidden_if(match node.kind() {
                "string" | "heredoc_body" | "expansion" => substitutes(gap),
                "heredoc_redirect" if matches!(child.kind(), "heredoc_body" | "heredoc_end") => !gap.trim().is_empty(),
                _ if is_dropped_dash(*child, gap) => false,
                _ => !is_blank(gap) || gap.starts_with("\\\n") && !gap.contains([' ', '\t']),
            });
            self.hidden_if(one_line && gap.matches('\n').count() > gap.matches("\\\n").count());
            from = child.end_byte();
        }
        self.hidden_if(!children.is_empty() && substitutes(line.get(from..node.end_byte()).unwrap_or_default()));
        children
    }

    /// Reads the parts of a simple command, and the commands that stand inside them.
    fn words(&mut self, nodes: &[Node], line: &str) -> Vec<Word> {
        let mut words = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            match node.kind() {
                "file_redirect" | "herestring_redirect" | "heredoc_redirect" => {
                    let gap = node.prev_sibling().map_or("", |before| &line[before.end_byte()..node.start_byte()]);
                    if is_dropped_dash(*node, gap) {
                        words.extend(self.word("-"));
                    }
                    self.nested(|reader| words.extend(reader.redirection(*node, line)));
                    continue;
                }
                "subshell" | "comment" => {
                    self.visit(*node, line, Vec::new());
                    continue;
                }
                "variable_assignment" => {
                    for part in self.children(*node, line) {
                        self.visit(part, line, Vec::new());
                    }
                }
                _ => self.visit(*node, line, Vec::new()),
            }
            // Two nodes with nothing between them are one word to bash.
            let joined = index > 0 && nodes[index - 1].end_byte() == node.start_byte();
            let start = if joined { words.pop().map(|word| word.source).unwrap_or_default() } else { String::new() };
            words.extend(self.word(&(start + &line[node.byte_range()])));
        }
        words
    }

    fn word(&mut self, source: &str) -> Option<Word> {
        let word = Word::read(source, self.home);
        self.hidden_if(word.as_ref().is_none_or(Word::hides_a_subscript));
        // Before a redirection, `{NAME}` sets that variable.
        let name = source.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if name.is_some_and(|name| !name.is_empty() && name.chars().all(is_name_char)) {
            self.raise_uncertainty(Uncertainty::Unsure);
        }
        word
    }

    /// Returns the words after the redirection's target, which the grammar counts as more targets.
    fn redirection(&mut self, node: Node, line: &str) -> Vec<Word> {
        let children = self.children(node, line);
        let Some(at) = children.iter().position(|child| !child.is_named()) else { return Vec::new() };
        let operator = children[at].kind();
        let rest = &children[at + 1..];
        if node.kind() == "heredoc_redirect" {
            return self.here_document(node, rest, line);
        }
        let mut words = self.words(rest, line);
        if operator.ends_with('-') || words.is_empty() {
            return words;
        }
        let target = words.remove(0);
        // To a POSIX shell, `&>` ends a command, and these words start the next.
        self.hidden_if(operator.starts_with("&>") && !words.is_empty());
        let descriptor = operator.ends_with('&') && target.text.chars().all(|c| c.is_ascii_digit() || c == '-');
        let pipe = target.source.starts_with(['<', '>']);
        if operator != "<<<" && !descriptor && !pipe {
            let access = if operator.starts_with('<') { FileAccess::Read } else { FileAccess::Write };
            self.script.redirections.push((access, target));
        }
        words
    }

    fn here_document(&mut self, node: Node, parts: &[Node], line: &str) -> Vec<Word> {
        let mut words: Vec<_> = node.children_by_field_name("argument", &mut node.walk()).collect();
        words.extend(node.children_by_field_name("redirect", &mut node.walk()));
        let start = parts.first().map_or("", |start| &line[start.byte_range()]);
        let delimiter = start.trim_matches(['\'', '"', '\\']);
        self.hidden_if(!delimiter.chars().all(|c| is_name_char(c) || c == '-' || c == '.'));
        for part in parts.iter().skip(1).filter(|part| part.is_named() && !words.contains(part)) {
            let text = &line[part.byte_range()];
            match part.kind() {
                "heredoc_body" => {
                    // The grammar and bash must agree on where the document ends.
                    self.hidden_if(text.lines().any(|line| line.trim_start_matches('\t') == delimiter));
                    if delimiter == start {
                        self.hidden_if(text.replace("\\\n", "").lines().any(|line| line.trim_start() == delimiter));
                        self.visit(*part, line, Vec::new());
                    }
                }
                "heredoc_end" => {
                    let indent = if line[node.byte_range()].contains("<<-") { "\t" } else { "" };
                    let before = line[..part.start_byte()].trim_end_matches(|c| indent.contains(c));
                    let after = &line[part.end_byte()..];
                    self.hidden_if(!before.ends_with('\n') || !(after.is_empty() || after.starts_with(['\n', ')'])));
                }
                _ => self.visit(*part, line, Vec::new()),
            }
        }
        self.words(&words, line)
    }

    /// `[ ... ]` is a command like any other to bash, so an operator in it is the shell's own.
    fn test(&mut self, text: &str) {
        self.hidden_if(!text.starts_with("[[") && text.contains(['<', '>', '|', '&', '\n']));
        let words: Vec<_> = text.split_whitespace().map(|word| Word::filled_in(word, word.len())).collect();
        self.hidden_if(words.iter().any(Word::hides_a_subscript));
        self.record(words, 0, CommandRole::Plain);
    }

    /// `${...}` can assign, evaluate a variable's value, and run what single quotes seem to protect.
    fn expansion(&mut self, text: &str) {
        let operation = text.trim_start_matches(['$', '{', '#']).trim_start_matches(is_name_char);
        let unparsed = text.contains("<(") || text.contains(">(") || text.contains('\'') && substitutes(text);
        self.hidden_if(unparsed || operation.starts_with("@P"));
        if !operation.trim_start_matches(':').starts_with(['}', '-', '+', '?', '#', '%', '/']) {
            self.raise_uncertainty(Uncertainty::Unsure);
        }
    }

    /// Arithmetic evaluates a variable's value as an expression, which can hold a command.
    fn arithmetic(&mut self, text: &str) {
        self.hidden_if(text.contains('\''));
        if text.contains(|c: char| c.is_alphabetic() || "_$`".contains(c)) {
            self.raise_uncertainty(Uncertainty::Unsure);
        }
    }
}

/// The grammar loses the dash of `python - <<EOF`.
fn is_dropped_dash(next: Node, gap: &str) -> bool {
    gap == " - " && next.kind().ends_with("_redirect")
}

fn is_blank(text: &str) -> bool {
    text.split("\\\n").all(|part| part.chars().all(|c| matches!(c, ' ' | '\t' | '\n')))
}

/// Whether text that the grammar took as plain would run a command.
fn substitutes(text: &str) -> bool {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '`' => return true,
            '$' if chars.as_str().trim_start_matches("\\\n").starts_with(['(', '[']) => return true,
            _ => {}
        }
    }
    false
}
