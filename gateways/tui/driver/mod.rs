//! The loop: waits for the terminal, the server or a timer, tells the app, carries out its effects, and draws.

mod link;
mod local;
mod paint;
mod requests;
mod terminal;

use std::collections::VecDeque;
use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use tidecode_sys::now;
use tidecode_sys::signal::{self, Listener, Signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until, timeout};

use crate::app::{App, UiEffect, UiMessage};
use crate::view::View;
use crate::{Exit, Start, TuiOptions};
use link::{Finder, Link};
use paint::Painter;
use terminal::Terminal;

/// What the server streams is drawn no more often than this. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(25);

/// How long quitting waits for prompts and answers that are on their way.
const FLUSH_MAX: Duration = Duration::from_secs(2);

struct Driver {
    app: App,
    view: View,
    painter: Painter,
    terminal: Terminal,
    link: Option<Link>,
    memory: Option<PathBuf>,
    signals: Signals,
    /// Set to end the loop, with the signal that did it.
    ending: Option<Option<Signal>>,
}

struct Signals {
    terminate: Listener,
    hang_up: Listener,
    interrupt: Listener,
    resize: Listener,
}

pub async fn run(options: TuiOptions, mut starting: oneshot::Receiver<Result<Start>>, finder: Finder) -> Result<Exit> {
    let TuiOptions { directory, pick, settings, memory } = options;
    let signals = Signals {
        terminate: Signal::Terminate.listen()?,
        hang_up: Signal::Hangup.listen()?,
        interrupt: Signal::Interrupt.listen()?,
        resize: Signal::Resize.listen()?,
    };
    let mut driver = Driver {
        app: App::new(directory, memory.as_deref().map(local::recall).unwrap_or_default(), pick),
        view: View::default(),
        painter: Painter::new(),
        terminal: Terminal::enter()?,
        link: None,
        memory,
        signals,
        ending: None,
    };
    driver.tell(UiMessage::Resized(terminal::size())).await?;
    let mut due = Some(Instant::now());
    let mut drawn = Instant::now();
    let signal = loop {
        if let Some(signal) = driver.ending {
            break signal;
        }
        if due.take_if(|due| *due <= Instant::now()).is_some() {
            driver.draw();
            drawn = Instant::now();
        }
        let wake =
            driver.app.next_wake().map(|time| Instant::now() + Duration::from_millis(time.saturating_sub(now())));
        let Driver { terminal, link, signals, .. } = &mut driver;
        let is_linked = link.is_some();
        let (msgs, urgent) = tokio::select! {
            biased;
            _ = signals.terminate.recv() => break Some(Signal::Terminate),
            _ = signals.hang_up.recv() => break Some(Signal::Hangup),
            _ = signals.interrupt.recv() => break Some(Signal::Interrupt),
            _ = signals.resize.recv() => (vec![UiMessage::Resized(terminal::size())], true),
            inputs = terminal.read() => match inputs {
                Ok(inputs) => (inputs.into_iter().map(UiMessage::Input).collect(), true),
                Err(_) => break Some(Signal::Hangup),
            },
            start = &mut starting, if !is_linked => {
                let Start { client, session } = start??;
                driver.link = Some(Link::new(client, finder.clone()));
                driver.app.start(session, settings.clone());
                (vec![UiMessage::Woken], false)
            }
            () = until(wake) => (vec![UiMessage::Woken], false),
            () = until(due) => continue,
            msg = async { link.as_mut()?.next().await }, if is_linked => (Vec::from_iter(msg), false),
        };
        for msg in msgs {
            driver.tell(msg).await?;
        }
        due = Some(if urgent { drawn } else { drawn + FRAME });
    };
    if let Some(link) = &mut driver.link {
        let _ = timeout(FLUSH_MAX, link.flush()).await;
    }
    Ok(Exit { session: driver.app.session_id(), signal: signal.map(Signal::number) })
}

async fn until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => pending().await,
    }
}

impl Driver {
    fn draw(&mut self) {
        let frame = self.view.frame(&mut self.app);
        let bytes = self.painter.paint(frame, self.app.size, self.app.config.theme.as_deref());
        self.terminal.write(&bytes);
    }

    async fn tell(&mut self, msg: UiMessage) -> Result<()> {
        let mut msgs = VecDeque::from([msg]);
        while let Some(msg) = msgs.pop_front() {
            if let UiMessage::Failed(why) = &msg
                && self.app.is_starting()
            {
                bail!("{why}");
            }
            for effect in self.app.update(msg, now()) {
                msgs.extend(self.perform(effect).await?);
            }
        }
        if let Some(link) = &mut self.link {
            link.follow(self.app.followed());
        }
        Ok(())
    }

    async fn perform(&mut self, effect: UiEffect) -> Result<Option<UiMessage>> {
        match (effect, &mut self.link) {
            (UiEffect::Read(read), Some(link)) => link.read(read),
            (UiEffect::Write(write), Some(link)) => link.write(write),
            (UiEffect::Move(directory), Some(link)) => link.move_to(directory),
            // The app asks nothing of the server before it has been started.
            (UiEffect::Read(_) | UiEffect::Write(_) | UiEffect::Move(_), None) => {}
            (UiEffect::Bell, _) => self.terminal.write("\x07"),
            (UiEffect::Copy(text), _) => {
                self.terminal.write(&format!("\x1b]52;c;{}\x07", BASE64_STANDARD.encode(text)))
            }
            (UiEffect::Attach(pasted), _) => return Ok(Some(local::attach(pasted))),
            (UiEffect::Remember(change), _) => {
                let saved = self.memory.as_deref().map_or(Ok(()), |path| local::remember(path, &change));
                return Ok(saved.err().map(|error| UiMessage::Failed(format!("{error:#}"))));
            }
            (UiEffect::Edit(text), _) => {
                self.terminal.leave();
                let edited = tokio::select! {
                    edited = local::edit(&text) => edited.map_or_else(|error| UiMessage::Failed(format!("{error:#}")), UiMessage::Edited),
                    _ = self.signals.terminate.recv() => return Ok(self.end(Signal::Terminate)),
                    _ = self.signals.hang_up.recv() => return Ok(self.end(Signal::Hangup)),
                };
                // A Ctrl+C in the editor was meant for it.
                self.signals.interrupt = Signal::Interrupt.listen()?;
                self.come_back()?;
                return Ok(Some(edited));
            }
            (UiEffect::Suspend, _) => {
                self.terminal.leave();
                let mut resumed = Signal::Continue.listen()?;
                signal::suspend()?;
                // Where no shell could resume it, the system does not stop the process at all.
                let _ = timeout(Duration::from_millis(250), resumed.recv()).await;
                self.come_back()?;
                return Ok(Some(UiMessage::Resized(terminal::size())));
            }
            // Nothing that a user can do is known to panic, so this is how a test sees what one does to the terminal.
            #[cfg(debug_assertions)]
            (UiEffect::Repaint, _) if tidecode_sys::env::var("PANIC_ON_REPAINT").is_some() => panic!("as asked"),
            (UiEffect::Repaint, _) => self.painter = Painter::new(),
            (UiEffect::Quit, _) => self.ending = Some(None),
        }
        Ok(None)
    }

    fn end(&mut self, signal: Signal) -> Option<UiMessage> {
        self.ending = Some(Some(signal));
        None
    }

    fn come_back(&mut self) -> Result<()> {
        self.painter = Painter::new();
        Ok(self.terminal.resume()?)
    }
}
