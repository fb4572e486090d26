//! What `-p` prints, and what becomes of an ask that no driver answers.

use std::path::PathBuf;

use serde_json::value::RawValue;
use tidecode_client::JournalFrame;
use tidecode_core::session::{Answer, Ask, Event, Subject};

use super::driver::{self, DriverLine};
use crate::cli::headless::{self, Console, Halt, HaltReason, ProgressPrinter, ReplyPrinter, Skin};

pub struct PrintSkin {
    pub directory: PathBuf,
    json: bool,
    pub driven: bool,
    /// `None` where stdout is for the final answer alone.
    prose: Option<ReplyPrinter>,
    progress: ProgressPrinter,
    /// The journal's last frame has told how the turn failed.
    ended: bool,
}

impl PrintSkin {
    pub fn new(json: bool, driven: bool, prose: bool) -> Self {
        let prose = prose.then(ReplyPrinter::default);
        Self { directory: PathBuf::new(), json, driven, prose, progress: ProgressPrinter::new(), ended: false }
    }

    pub fn fail(&mut self, error: &anyhow::Error, console: &mut Console) {
        let message = format!("{error:#}");
        match error.downcast_ref::<Halt>().map(|halt| DriverLine::halted(halt).tagged()) {
            Some(halted) if self.json => console.json(&halted),
            Some(halted) => console.status(serde_json::json!(halted)),
            None if self.json && !self.ended => {
                console.notice(&message);
                self.report_bad_line(&message, console);
            }
            None => console.notice(message),
        }
    }
}

impl Skin for PrintSkin {
    fn show(&mut self, frame: &JournalFrame, console: &mut Console) {
        let event = &frame.record.event;
        if !self.json {
            if let Some(prose) = &mut self.prose {
                prose.show(event, console);
            }
            return self.progress.show(event, console);
        }
        self.ended = event.ends_turn() && !matches!(event, Event::TurnCompleted { .. });
        // Frames from before the watcher connected are marked as replayed, but are new to this run's reader.
        match frame.json.strip_suffix(r#","replayed":true}"#) {
            Some(live) => console.print(&format!("{live}}}\n")),
            None => console.print(&format!("{}\n", frame.json)),
        }
        if let Some(warning) = headless::warning(event) {
            console.notice(warning);
        }
    }

    fn is_attended(&self, _: &Ask) -> bool {
        self.driven
    }

    fn present(&mut self, ask: &Ask, console: &mut Console) {
        console.json(&DriverLine::request(ask, &self.directory).tagged());
    }

    fn handle_line(&mut self, ask: &Ask, line: &str, _: &mut Console) -> Result<Option<Answer>, String> {
        (!line.is_empty()).then(|| driver::answer(line, ask)).transpose()
    }

    fn report_bad_line(&mut self, message: &str, console: &mut Console) {
        console.json(&DriverLine::Error { message }.tagged());
    }

    fn unanswered(&mut self, ask: &Ask) -> Result<Answer, Halt> {
        let (reason, what) = match ask.subject {
            Subject::Approval(_) => return Ok(Answer::unattended("non-interactive print mode")),
            Subject::Plan(_) => (HaltReason::UnansweredPlan, "proposed a plan"),
            Subject::Questions(_) => (HaltReason::UnansweredQuestions, "asked a question"),
        };
        let message = format!("the model {what} and nobody answered; use --output-format json and answer on stdin");
        Err(Halt { reason, call_id: Some(ask.call_id.clone()), message })
    }

    fn output(&mut self, value: &RawValue, console: &mut Console) {
        if self.json { console.json(&DriverLine::Output { value }.tagged()) } else { console.json(&value) }
    }

    fn allow_flag(&self) -> &'static str {
        "--permission-mode allow"
    }

    fn is_json(&self) -> bool {
        self.json
    }
}
