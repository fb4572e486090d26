//! What `run` prints, and the lines that it takes on stdin.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::value::RawValue;
use tidecode_client::JournalFrame;
use tidecode_core::session::{Answer, Ask, AskId, Refuser, Scope, SessionId, Subject};

use super::events::{EventPrinter, RunLine};
use super::person::Dialogue;
use crate::cli::headless::{Console, Halt, Offers, ProgressPrinter, ReplyPrinter, Skin};

/// The prompts that may be sent ahead while an ask waits.
const BACKLOG_MAX: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answerer {
    Nobody,
    /// `--interactive`
    Person,
    /// `--permissions json`
    Driver,
}

pub enum Next {
    Prompt(String),
    Exit,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Incoming {
    Prompt { text: String },
    Exit,
    PermissionReply { id: Option<AskId>, reply: Reply, scope: Option<Scope>, message: Option<String> },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Once,
    Always,
    Reject,
}

pub struct RunSkin {
    pub json: bool,
    pub answerer: Answerer,
    /// What `--multi-turn` has read and not yet acted on.
    pub backlog: VecDeque<Next>,
    session: SessionId,
    /// `None` where stdout is for the final answer alone.
    prose: Option<ReplyPrinter>,
    progress: ProgressPrinter,
    events: EventPrinter,
    pub dialogue: Dialogue,
}

impl RunSkin {
    pub fn new(json: bool, answerer: Answerer, prose: bool) -> Self {
        Self {
            json,
            answerer,
            backlog: VecDeque::new(),
            session: SessionId::default(),
            prose: prose.then(ReplyPrinter::default),
            progress: ProgressPrinter::new(),
            events: EventPrinter::default(),
            dialogue: Dialogue::default(),
        }
    }

    pub fn begin(&mut self, session: &SessionId, console: &mut Console) {
        self.session = session.clone();
        if self.json {
            console.json(&RunLine::Session { session: session.clone() });
        } else {
            console.status(format_args!("session: {session}"));
        }
    }

    pub fn done(&self, console: &mut Console) {
        if self.json {
            console.json(&RunLine::Done { session: self.session.clone(), ok: true });
        }
    }

    pub fn fail(&self, error: &anyhow::Error, console: &mut Console) {
        console.notice(format_args!("{error:#}"));
        if self.json {
            console.json(&RunLine::Error { session: self.session.clone(), message: format!("{error:#}") });
        }
    }

    /// Puts a prompt or an exit in the backlog, or returns the answer to the ask that waits.
    pub fn read(&mut self, line: &str, waiting: Option<&Ask>) -> Result<Option<Answer>, String> {
        if line.is_empty() {
            return Ok(None);
        }
        let takes_json = self.json || self.answerer == Answerer::Driver && line.starts_with('{');
        let incoming = match line {
            _ if takes_json => serde_json::from_str(line).map_err(|error| format!("the line was ignored: {error}"))?,
            _ if waiting.is_some() => return Err("the line was ignored: a permission_reply is expected".into()),
            "exit" | "quit" => Incoming::Exit,
            text => Incoming::Prompt { text: text.to_owned() },
        };
        let next = match incoming {
            Incoming::Prompt { text } if text.trim().is_empty() => return Err("the prompt has no text".into()),
            Incoming::Prompt { text } => Next::Prompt(text),
            Incoming::Exit => Next::Exit,
            Incoming::PermissionReply { id, reply, scope, message } => {
                let ask = waiting.ok_or("the reply was ignored: no permission request is pending")?;
                if let Some(id) = id.filter(|id| *id != ask.id) {
                    return Err(format!("the reply to {id} was ignored: the pending request is {}", ask.id));
                }
                return Ok(Some(match reply {
                    Reply::Once => Answer::Approve { scope: scope.unwrap_or(Scope::Once) },
                    Reply::Always => Answer::Approve { scope: scope.unwrap_or(Scope::Always) },
                    Reply::Reject => Answer::Reject { reason: message, by: Refuser::Driver },
                }));
            }
        };
        if self.backlog.len() == BACKLOG_MAX {
            return Err(format!("the line was ignored: {BACKLOG_MAX} prompts are waiting already"));
        }
        self.backlog.push_back(next);
        Ok(None)
    }
}

impl Skin for RunSkin {
    fn show(&mut self, frame: &JournalFrame, console: &mut Console) {
        let event = &frame.record.event;
        if self.json {
            return self.events.show(event, &self.session, console);
        }
        if let Some(prose) = &mut self.prose {
            prose.show(event, console);
        }
        self.progress.show(event, console);
    }

    fn is_attended(&self, ask: &Ask) -> bool {
        match self.answerer {
            Answerer::Nobody => false,
            Answerer::Person => true,
            Answerer::Driver => matches!(ask.subject, Subject::Approval(_)),
        }
    }

    fn present(&mut self, ask: &Ask, console: &mut Console) {
        match (self.answerer, &ask.subject) {
            (Answerer::Driver, Subject::Approval(approval)) => console.json(&RunLine::Permission {
                id: ask.id.clone(),
                permission: approval.permission.clone(),
                patterns: approval.patterns.clone(),
                offers: Offers::of(approval, &std::env::current_dir().unwrap_or_default()),
            }),
            _ => self.dialogue.open(&ask.subject, console),
        }
    }

    fn handle_line(&mut self, ask: &Ask, line: &str, console: &mut Console) -> Result<Option<Answer>, String> {
        match self.answerer {
            Answerer::Person => Ok(self.dialogue.handle_line(&ask.subject, line, console)),
            Answerer::Driver | Answerer::Nobody => self.read(line, Some(ask)),
        }
    }

    fn report_bad_line(&mut self, message: &str, console: &mut Console) {
        if self.json || self.answerer == Answerer::Driver {
            console.json(&RunLine::Error { session: self.session.clone(), message: message.to_owned() });
        } else {
            console.notice(message);
        }
    }

    fn unanswered(&mut self, _: &Ask) -> Result<Answer, Halt> {
        self.dialogue.close();
        Ok(Answer::unattended("this is a non-interactive run"))
    }

    fn output(&mut self, value: &RawValue, console: &mut Console) {
        if self.json { console.json(&RunLine::Output { value: value.to_owned() }) } else { console.json(&value) }
    }

    fn is_json(&self) -> bool {
        self.json
    }

    fn allow_flag(&self) -> &'static str {
        match self.answerer {
            Answerer::Person => "--dangerously-skip-permissions",
            Answerer::Nobody | Answerer::Driver => "-i to be asked or --dangerously-skip-permissions",
        }
    }
}
