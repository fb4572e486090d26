//! The panel for an approval, a plan, questions, or trusting the directory. Letters never answer it: they go to the draft.

use std::collections::HashMap;
use std::path::Path;

use tidecode_api::trust::Trust;
use tidecode_core::path::label;
use tidecode_core::permission::{Approval, ApprovalChoice, Lifetime, Mode};
use tidecode_core::session::{Answer, Ask, Millis, Question, QuestionAnswer, Scope, SessionId, Subject};

use super::approval::{self, Row};
use super::draft::edit_field;
use super::facts::toggle;
use super::{App, Overlay, Write, cycle};
use crate::input::{CTRL, Code, Key, NONE, TerminalInput};
use crate::text::{BOLD, Line, PLAIN, markdown, paragraphs};

/// The pause, after the panel appears and after each key that went elsewhere, before it takes a key.
const PAUSE_MS: Millis = 600;

/// Below this nothing is laid out. The layout is meant for 60 by 20 and up.
const SIZE_MIN: (usize, usize) = (30, 10);
/// With fewer, the start of the ask would be pushed off the screen.
const ROWS_MIN_WITH_ASK: usize = 13;

pub struct AskPanel {
    pub topic: Topic,
    /// The session that was open when the panel appeared.
    session: Option<SessionId>,
    pub armed_at: Millis,
    /// `None` until an arrow key is pressed.
    moved_to: Option<usize>,
    /// Which choice is on show in each of an approval's rows.
    shown: HashMap<usize, usize>,
    /// Set while the field holds a command's prefix: whether that is to be saved for the project.
    pub prefix_is_saved: Option<bool>,
    /// The reason, or the user's own answer, while it is being typed.
    pub field: Option<String>,
    ticked: Vec<String>,
    answers: Vec<QuestionAnswer>,
    /// What is asked about, and the columns that it was laid out for.
    body: (usize, Vec<Line>),
}

#[derive(Clone, PartialEq)]
pub enum Topic {
    Ask(Ask),
    Trust(Trust),
}

pub struct PanelChoice {
    pub label: String,
    pub about: String,
    effect: ChoiceEffect,
}

enum ChoiceEffect {
    Answer(Answer),
    /// Opens the field.
    Write,
    Option(String),
    Done,
    Trust(bool),
}

fn choice(label: impl Into<String>, about: impl Into<String>, effect: ChoiceEffect) -> PanelChoice {
    PanelChoice { label: label.into(), about: about.into(), effect }
}

impl AskPanel {
    fn subject(&self) -> Option<&Subject> {
        if let Topic::Ask(ask) = &self.topic { Some(&ask.subject) } else { None }
    }

    pub fn question(&self) -> Option<&Question> {
        if let Subject::Questions(all) = self.subject()? { all.get(self.answers.len()) } else { None }
    }

    pub fn title(&self) -> String {
        match self.subject() {
            None => "Trust this directory?".into(),
            Some(Subject::Approval(approval)) => approval::title(approval),
            Some(Subject::Plan(plan)) => format!("Plan: {}", plan.title),
            Some(Subject::Questions(all)) => {
                let header = self.question().map(|it| it.header.as_str()).filter(|header| !header.is_empty());
                let place = (all.len() > 1).then(|| format!(" ({} of {})", self.answers.len() + 1, all.len()));
                format!("{}{}", header.unwrap_or("Question"), place.unwrap_or_default())
            }
        }
    }

    /// How many choices Left and Right go through on the selected row.
    pub fn alternatives(&self, directory: &Path) -> usize {
        self.selected_row(directory).map_or(0, |row| row.choices.len())
    }

    fn approval(&self) -> Option<&Approval> {
        if let Subject::Approval(approval) = self.subject()? { Some(approval) } else { None }
    }

    fn selected_row(&self, directory: &Path) -> Option<Row> {
        approval::rows(self.approval()?, directory).into_iter().nth(self.moved_to?.checked_sub(1)?)
    }

    /// If the selected row takes a prefix of the user's own: whether that is saved for the project.
    pub fn takes_prefix(&self, directory: &Path) -> Option<bool> {
        self.approval()?.prefix.as_ref()?;
        let first = self.selected_row(directory)?.choices.swap_remove(0);
        (!matches!(first.scope, Scope::Reply | Scope::Auto)).then_some(first.lifetime != Lifetime::Session)
    }

    fn approval_choices(&self, approval: &Approval, directory: &Path) -> Vec<PanelChoice> {
        let approve = |scope| ChoiceEffect::Answer(Answer::Approve { scope });
        let rows = (1..).zip(approval::rows(approval, directory)).map(|(at, mut row)| {
            let ApprovalChoice { scope, lifetime, covers } =
                row.choices.swap_remove(*self.shown.get(&at).unwrap_or(&0));
            choice(row.label, format!("I{}: {covers}", &lifetime.words()[1..]), approve(scope))
        });
        let reject = choice("Reject", "And say why, if you like", ChoiceEffect::Write);
        [choice("Allow", "This once", approve(Scope::Once))].into_iter().chain(rows).chain([reject]).collect()
    }

    pub fn body(&self) -> &[Line] {
        &self.body.1
    }

    pub fn describe(&self, directory: &Path, columns: usize) -> Vec<Line> {
        match &self.topic {
            Topic::Trust(Trust { files, .. }) => {
                let text = "These files can allow calls and start programs. Until you trust them, only their deny rules count.";
                let files = files.iter().flat_map(|file| paragraphs(&label(file.as_ref(), directory), BOLD, columns));
                paragraphs(text, PLAIN, columns).into_iter().chain(files).collect()
            }
            Topic::Ask(ask) => match &ask.subject {
                Subject::Approval(approval) => approval::describe(approval, directory, columns),
                Subject::Plan(plan) => markdown::render(&plan.plan, columns).into_iter().skip(1).collect(),
                Subject::Questions(_) => paragraphs(self.question().map_or("", |it| &it.question), PLAIN, columns),
            },
        }
    }

    pub fn choices(&self, directory: &Path) -> Vec<PanelChoice> {
        let accept = |mode| ChoiceEffect::Answer(Answer::AcceptPlan { mode: Some(mode) });
        match self.subject() {
            None => vec![
                choice("Not now", "Go on without them", ChoiceEffect::Trust(false)),
                choice("Trust", "Until what they allow or start changes", ChoiceEffect::Trust(true)),
            ],
            Some(Subject::Approval(approval)) => self.approval_choices(approval, directory),
            Some(Subject::Plan(_)) => vec![
                choice("Accept", "Edit files without asking", accept(Mode::Auto)),
                choice("Accept, and ask", "Ask before each edit", accept(Mode::Ask)),
                choice("Reject", "And say what to change", ChoiceEffect::Write),
            ],
            Some(Subject::Questions(_)) => self.question().map(|it| self.question_choices(it)).unwrap_or_default(),
        }
    }

    fn question_choices(&self, question: &Question) -> Vec<PanelChoice> {
        let options = question.options.iter().map(|option| {
            let tick = match self.ticked.contains(&option.id) {
                _ if !question.takes_several() => "",
                true => "[x] ",
                false => "[ ] ",
            };
            let about = option.description.clone().unwrap_or_default();
            choice(format!("{tick}{}", option.label), about, ChoiceEffect::Option(option.id.clone()))
        });
        let done = match (question.takes_several(), self.ticked.is_empty()) {
            (true, false) => Some(choice("Done", "", ChoiceEffect::Done)),
            (true, true) => Some(choice("Skip", "Or tick some first", ChoiceEffect::Done)),
            (false, _) => None,
        };
        let has_others = matches!(self.subject(), Some(Subject::Questions(all)) if all.len() > 1);
        let skip = (has_others && done.is_none()).then(|| choice("Skip", "Only this question", ChoiceEffect::Done));
        let own = question.takes_free_form().then(|| choice("Your own answer", "", ChoiceEffect::Write));
        let decline = choice("Decline", "", ChoiceEffect::Answer(Answer::reject(None)));
        options.chain(done).chain(own).chain(skip).chain([decline]).collect()
    }

    fn close_field(&mut self) {
        self.field = None;
        self.prefix_is_saved = None;
    }

    /// An empty field rejects without a reason, but never skips a question.
    fn submit_field(&mut self) -> Option<Answer> {
        let text = self.field.clone().filter(|text| !text.trim().is_empty());
        let is_question = self.question().is_some();
        if is_question && text.is_none() && self.ticked.is_empty() {
            return None;
        }
        self.field = None;
        if is_question { self.reply(text) } else { Some(Answer::reject(text)) }
    }

    /// Records the answer to the current question. Returns them all after the last.
    fn reply(&mut self, custom_answer: Option<String>) -> Option<Answer> {
        let question_id = self.question()?.id.clone();
        let selected_option_ids = std::mem::take(&mut self.ticked);
        self.answers.push(QuestionAnswer { question_id, selected_option_ids, custom_answer });
        self.moved_to = None;
        self.body = Default::default();
        self.question().is_none().then(|| Answer::Reply { answers: std::mem::take(&mut self.answers) })
    }
}

impl App {
    pub(super) fn sync_ask(&mut self) {
        let pending = self.open.iter().filter(|open| !open.is_loading()).flat_map(|open| &open.state.summary.asks);
        self.answered.retain(|id| pending.clone().any(|(_, ask)| ask.id == *id));
        let ask = pending.map(|(_, ask)| ask).find(|ask| !self.answered.contains(&ask.id));
        let is_current = match (self.asking.as_ref().map(|asking| &asking.topic), ask) {
            (Some(Topic::Ask(shown)), Some(ask)) => shown.id == ask.id,
            (Some(Topic::Trust(shown)), None) => Some(shown) == self.untrusted.as_ref(),
            _ => false,
        };
        if !is_current {
            let trust = self.untrusted.clone().map(Topic::Trust);
            let next = ask.cloned().map(Topic::Ask).or(trust).map(|topic| AskPanel {
                topic,
                session: self.session_id(),
                armed_at: self.pause_end(),
                moved_to: None,
                shown: HashMap::new(),
                prefix_is_saved: None,
                field: None,
                ticked: Vec::new(),
                answers: Vec::new(),
                body: Default::default(),
            });
            if let Some(gone) = std::mem::replace(&mut self.asking, next) {
                self.clear_after(gone);
            }
        }
        let columns = self.size.0.saturating_sub(4);
        if let Some(asking) = self.asking.as_mut().filter(|asking| asking.body.0 != columns) {
            asking.body = (columns, asking.describe(&self.directory, columns));
        }
    }

    /// Cleans up after an ask has gone, so that text or keys meant for it do not answer the next one.
    fn clear_after(&mut self, gone: AskPanel) {
        let was_paged = self.overlay.take_if(|it| matches!(it, Overlay::Pager(pager) if pager.shows_ask)).is_some();
        let Topic::Ask(ask) = gone.topic else { return };
        let still_waits = self.state().is_some_and(|state| state.ask(&ask.id).is_some());
        if still_waits || self.session_id() != gone.session {
            return;
        }
        let is_replaced = self.asking.as_ref().is_some_and(|next| next.subject().is_some());
        if is_replaced || was_paged || gone.field.is_some() {
            self.warn("That ask was settled elsewhere");
        }
        if let Some(text) = gone.field.filter(|_| gone.prefix_is_saved.is_none()) {
            self.draft.insert(&text);
        }
        // An Enter that is on its way must not send the draft.
        self.ignore_repeats_of(Code::Enter);
        self.disarm_ask();
    }

    /// When the panel starts to accept keys, if its pause begins now.
    fn pause_end(&self) -> Millis {
        let ignored_until = self.ignored.map_or(0, |(_, until)| until);
        ignored_until.max(self.now + PAUSE_MS)
    }

    pub(super) fn disarm_ask(&mut self) {
        let armed_at = self.pause_end();
        if let Some(asking) = &mut self.asking {
            asking.armed_at = armed_at;
            asking.moved_to = None;
        }
    }

    /// Whether the window has room for all that it must show.
    pub fn fits_window(&self) -> bool {
        let rows_min = if self.asking.is_some() { ROWS_MIN_WITH_ASK } else { SIZE_MIN.1 };
        self.size.0 >= SIZE_MIN.0 && self.size.1 >= rows_min
    }

    /// The choice that Enter would take. With text in the prompt there is none until an arrow key is pressed.
    pub fn selected_choice(&self) -> Option<usize> {
        let asking = self.asking.as_ref().filter(|asking| asking.armed_at <= self.now && self.fits_window())?;
        asking.moved_to.or(self.draft.is_empty().then_some(0))
    }

    /// Returns whether the input was for the panel.
    pub(super) fn ask_input(&mut self, input: &TerminalInput) -> bool {
        let selected = self.selected_choice();
        let is_completing = !self.suggestions().is_empty();
        let Some(asking) = &mut self.asking else { return false };
        let alternatives = asking.alternatives(&self.directory);
        let takes_prefix = asking.takes_prefix(&self.directory);
        let mut answer = None;
        let answered_before = asking.answers.len();
        match (&mut asking.field, input) {
            (Some(_), TerminalInput::Key(Key(NONE, Code::Esc) | Key(CTRL, Code::Char('c')))) => {
                asking.close_field();
                self.ignore_repeats_of(Code::Esc);
            }
            (Some(prefix), TerminalInput::Key(Key(NONE, Code::Enter))) if let Some(save) = asking.prefix_is_saved => {
                let scope = Scope::Prefix { prefix: prefix.clone(), save };
                match asking.approval().map(|approval| approval.new_rules(&scope)) {
                    Some(Err(fault)) => self.warn(format!("Not taken: {fault}")),
                    _ => {
                        asking.close_field();
                        answer = Some(Answer::Approve { scope });
                    }
                }
            }
            (Some(_), TerminalInput::Key(Key(NONE, Code::Enter))) => answer = asking.submit_field(),
            (Some(field), input) => edit_field(field, input),
            (None, _) if is_completing => return false,
            (None, TerminalInput::Key(Key(NONE, Code::Up | Code::Down))) if asking.armed_at > self.now => {}
            (None, TerminalInput::Key(Key(NONE, code @ (Code::Up | Code::Down)))) => {
                let by = if *code == Code::Up { -1 } else { 1 };
                asking.moved_to = Some(selected.map_or(0, |at| cycle(at, by, asking.choices(&self.directory).len())));
            }
            (None, TerminalInput::Key(Key(NONE, code @ (Code::Left | Code::Right)))) if alternatives > 1 => {
                let shown = asking.shown.entry(asking.moved_to.unwrap_or_default()).or_default();
                *shown = cycle(*shown, if *code == Code::Left { -1 } else { 1 }, alternatives);
            }
            (None, TerminalInput::Key(Key(NONE, Code::Tab))) if takes_prefix.is_some() => {
                asking.field = asking.approval().and_then(|approval| approval.prefix.clone());
                asking.prefix_is_saved = takes_prefix;
            }
            (None, TerminalInput::Key(Key(NONE, Code::Enter))) => {
                let Some(choice) = selected.and_then(|at| asking.choices(&self.directory).into_iter().nth(at)) else {
                    return false;
                };
                answer = self.choose(choice.effect);
            }
            (None, _) => return false,
        }
        let is_at_next_question = self.asking.as_ref().is_some_and(|asking| asking.answers.len() > answered_before);
        if answer.is_some() || is_at_next_question {
            self.ignore_repeats_of(Code::Enter);
            self.disarm_ask();
        }
        if let (Some(answer), Some(AskPanel { topic: Topic::Ask(ask), .. })) = (answer, &self.asking) {
            self.answered.push(ask.id.clone());
            self.write(Write::Answer(ask.id.clone(), answer));
        }
        true
    }

    fn choose(&mut self, effect: ChoiceEffect) -> Option<Answer> {
        let asking = self.asking.as_mut()?;
        match effect {
            ChoiceEffect::Answer(answer) => return Some(answer),
            ChoiceEffect::Done => return asking.reply(None),
            ChoiceEffect::Write => asking.field = Some(String::new()),
            ChoiceEffect::Option(id) => {
                toggle(&mut asking.ticked, id);
                if !asking.question()?.takes_several() {
                    return asking.reply(None);
                }
            }
            ChoiceEffect::Trust(trusted) => {
                self.ignore_repeats_of(Code::Enter);
                if let (Some(shown), true) = (self.untrusted.take(), trusted) {
                    self.write(Write::Trust(shown));
                }
            }
        }
        None
    }
}
