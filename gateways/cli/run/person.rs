//! `run --interactive`: asks put to a person, on stderr.

use std::time::{Duration, Instant};

use tidecode_core::permission::{Approval, ApprovalChoice, OtherCall};
use tidecode_core::reveal;
use tidecode_core::session::{Answer, Question, QuestionAnswer, Scope, Subject};
use tidecode_core::tool::{Change, Preview};
use tidecode_sys::terminal::TypeAhead;

use crate::cli::headless::Console;

/// A line typed sooner than this after a prompt was meant for the one before. It is longer than a keyboard waits before
/// it repeats a held key.
const PAUSE: Duration = Duration::from_millis(750);

/// The start of a longer command may have scrolled out of sight, so its length is given at its end.
const LINES_IN_SIGHT: usize = 10;

/// The asks of one run, and how far the person has got with the current one.
#[derive(Default)]
pub struct Dialogue {
    /// The terminal at which answers are typed. Answers from a pipe may be written ahead.
    terminal: Option<TypeAhead>,
    /// Whether lines have been asked for before, so that one may be left over or on its way.
    has_listened: bool,
    ignores_until: Option<Instant>,
    is_waiting: bool,
    asked: usize,
    answers: Vec<QuestionAnswer>,
}

impl Dialogue {
    /// For answers that come from stdin. With `reads_prompts`, prompts come from there too.
    pub fn on_stdin(reads_prompts: bool) -> Self {
        let terminal = TypeAhead::of_stdin();
        Self { terminal, has_listened: reads_prompts, ..Self::default() }
    }

    /// For answers that come from the keyboard, while something else is piped to stdin.
    pub fn on_keyboard() -> Self {
        Self { terminal: TypeAhead::of_terminal(), ..Self::default() }
    }

    pub fn open(&mut self, subject: &Subject, console: &mut Console) {
        if self.is_waiting {
            console.status("\nThat was settled elsewhere. This is another ask:");
        }
        match subject {
            Subject::Approval(approval) => {
                describe(approval, console);
                for OtherCall { approval, .. } in &approval.others {
                    console.status("Later in the same reply:");
                    describe(approval, console);
                }
                for (number, ApprovalChoice { lifetime, covers, .. }) in (1..).zip(numbered(approval)) {
                    console.status(format_args!("  [{number}] {}: {covers}", lifetime.words()));
                }
                if approval.prefix.is_some() {
                    console.status("  Or write `session PREFIX` or `project PREFIX`, for all commands that start so.");
                }
            }
            Subject::Plan(plan) => console.status(format_args!("Plan: {}\n\n{}\n", plan.title, plan.plan)),
            Subject::Questions(_) => {}
        }
        self.is_waiting = true;
        self.asked = 0;
        self.answers.clear();
        self.drop_typed_ahead();
        self.ask(subject, console);
    }

    /// The ask was rejected for lack of input, so the next one must not say that it was settled elsewhere.
    pub fn close(&mut self) {
        self.is_waiting = false;
    }

    fn drop_typed_ahead(&mut self) {
        let Some(terminal) = &self.terminal else { return };
        terminal.discard();
        if self.has_listened {
            self.ignores_until = Some(Instant::now() + PAUSE);
        }
        self.has_listened = true;
    }

    /// `None` if more is needed, which it has then asked for.
    pub fn handle_line(&mut self, subject: &Subject, line: &str, console: &mut Console) -> Option<Answer> {
        if self.ignores_until.is_some_and(|until| Instant::now() < until) {
            // Enter may be held down.
            if line.is_empty() {
                self.drop_typed_ahead();
            }
            console.prompt("That came too soon to be for this. Your answer: ");
            return None;
        }
        let asked_before = self.asked;
        let answer = match (subject, line.to_lowercase().as_str()) {
            (Subject::Questions(questions), _) => self.reply(questions, line),
            (_, "" | "n" | "no") => Some(Answer::reject(None)),
            (Subject::Plan(_), "y" | "yes") => Some(Answer::AcceptPlan { mode: None }),
            (Subject::Plan(_), _) => Some(Answer::reject(Some(line.to_owned()))),
            (Subject::Approval(_), "y" | "yes") => Some(Answer::Approve { scope: Scope::Once }),
            (Subject::Approval(approval), "a" | "always") if !approval.always.is_empty() => {
                Some(Answer::Approve { scope: Scope::Always })
            }
            (Subject::Approval(approval), _) => {
                let scope = wider_scope(approval, line);
                let checked = scope.map(|scope| approval.new_rules(&scope).map(|_| Answer::Approve { scope }));
                checked.and_then(|checked| checked.map_err(|fault| console.status(fault)).ok())
            }
        };
        self.is_waiting = answer.is_none();
        if self.is_waiting {
            if self.asked > asked_before {
                self.drop_typed_ahead();
            }
            self.ask(subject, console);
        }
        answer
    }

    fn ask(&self, subject: &Subject, console: &mut Console) {
        match subject {
            Subject::Approval(approval) if approval.always.is_empty() => console.prompt("Allow? [y]es, [N]o: "),
            Subject::Approval(approval) if approval.always[0].is_for_all_projects() => {
                console.prompt("Allow? [y]es, [a]lways and in all projects, [N]o: ")
            }
            Subject::Approval(_) => console.prompt("Allow? [y]es, [a]lways for exactly this, [N]o: "),
            Subject::Plan(_) => {
                console.prompt("Accept, and let edits run without asking? [y]es, [N]o, or say what to change: ")
            }
            Subject::Questions(questions) => {
                let question = &questions[self.asked];
                console.status(&question.question);
                for (number, option) in (1..).zip(&question.options) {
                    let description = option.description.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
                    console.status(format_args!("  {number}. {}{description}", option.label));
                }
                let numbers = if question.takes_several() { "Numbers" } else { "A number" };
                console.prompt(&match (question.options.is_empty(), question.takes_free_form()) {
                    (true, _) => "Your answer, or Enter to skip: ".to_owned(),
                    (false, true) => format!("{numbers}, your own answer, or Enter to skip: "),
                    (false, false) => format!("{numbers}, or Enter to skip: "),
                });
            }
        }
    }

    fn reply(&mut self, questions: &[Question], line: &str) -> Option<Answer> {
        let question = &questions[self.asked];
        if !line.is_empty() {
            let option = |number: &str| question.options.get(number.parse::<usize>().ok()?.checked_sub(1)?);
            let numbers = line.split([',', ' ']).filter(|number| !number.is_empty());
            let chosen: Option<Vec<_>> = numbers.map(|number| Some(option(number)?.id.clone())).collect();
            let (selected_option_ids, custom_answer) = match chosen {
                Some(ids) if ids.len() == 1 || question.takes_several() => (ids, None),
                None if question.takes_free_form() => (Vec::new(), Some(line.to_owned())),
                _ => return None,
            };
            self.answers.push(QuestionAnswer { question_id: question.id.clone(), selected_option_ids, custom_answer });
        }
        self.asked += 1;
        (self.asked == questions.len()).then(|| Answer::Reply { answers: std::mem::take(&mut self.answers) })
    }
}

fn wider_scope(approval: &Approval, line: &str) -> Option<Scope> {
    match line.split_once(' ') {
        Some((lifetime @ ("session" | "project"), prefix)) => {
            Some(Scope::Prefix { prefix: prefix.to_owned(), save: lifetime == "project" })
        }
        _ => Some(numbered(approval).nth(line.parse::<usize>().ok()?.checked_sub(1)?)?.scope),
    }
}

/// "Always" has a letter.
fn numbered(approval: &Approval) -> impl Iterator<Item = ApprovalChoice> {
    let directory = std::env::current_dir().unwrap_or_default();
    approval.choices(&directory).into_iter().filter(|choice| choice.scope != Scope::Always)
}

fn describe(approval: &Approval, console: &mut Console) {
    let patterns = reveal::line(&approval.patterns.join(", "));
    console.status(format_args!("Permission needed ({}): {patterns}", approval.permission));
    if let Some(note) = &approval.note {
        console.status(reveal::line(note));
    }
    match &approval.preview {
        Preview::Command { command, cwd } => {
            console.status(format_args!("in {}", reveal::line(&cwd.to_string_lossy())));
            // Marking every line keeps one from passing for a new ask.
            console.status(format_args!("$ {}", reveal::text(command).replace('\n', "\n> ")));
            let lines = command.lines().count();
            if lines > LINES_IN_SIGHT {
                console.status(format_args!("The command has {lines} lines."));
            }
        }
        Preview::Edit { files } => {
            for file in files {
                console.status(reveal::patch(&file.patch).trim_end());
            }
            // Last, where a long diff cannot push it out of sight.
            for file in files {
                let verb = match file.change {
                    Change::Added => "Create",
                    Change::Modified => "Change",
                    Change::Deleted => "Delete",
                };
                let path = reveal::line(&file.path.to_string_lossy());
                console.status(format_args!("{verb} {path} (+{} -{})", file.additions, file.deletions));
            }
        }
        Preview::Path { path } => {
            console.status(format_args!("{} {}", approval.tool, reveal::line(&path.to_string_lossy())));
        }
        Preview::Arguments { arguments } => {
            console.status(format_args!("{} {}", approval.tool, reveal::line(&arguments.to_string())));
        }
    }
}
