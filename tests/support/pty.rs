//! A program in a pseudo-terminal, and the screen that it draws. The benchmarks use this too.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use tidecode_loadtest::ProcessTree;

const DEADLINE: Duration = Duration::from_secs(60);

const FRAME_START: &str = "\x1b[?2026h";
const FRAME_END: &str = "\x1b[?2026l";

pub struct Pty {
    pub child: Child,
    master: Option<File>,
    slave: File,
    shared: Arc<Shared>,
    reader: Option<JoinHandle<()>>,
}

struct Shared {
    seen: Mutex<Seen>,
    changed: Condvar,
    closing: AtomicBool,
}

pub struct Seen {
    parser: vt100::Parser,
    /// Every byte written.
    pub bytes: Vec<u8>,
    /// How many of them are on the screen. Half a frame is held back, as a terminal does.
    shown: usize,
}

impl Seen {
    pub fn screen(&self) -> &vt100::Screen {
        self.parser.screen()
    }

    /// The rows, without the spaces at their ends.
    pub fn text(&self) -> String {
        let rows = self.screen().rows(0, self.screen().size().1.get());
        rows.map(|row| format!("{}\n", row.trim_end())).collect()
    }

    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        let new = &self.bytes[self.shown..];
        let last = |mark: &str| new.windows(mark.len()).rposition(|window| window == mark.as_bytes());
        let whole = last(FRAME_START).filter(|start| last(FRAME_END) < Some(*start)).unwrap_or(new.len());
        self.parser.process(&new[..whole]);
        self.shown += whole;
    }
}

fn set_size(terminal: &File, (columns, rows): (u16, u16)) -> (NonZeroU16, NonZeroU16) {
    tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    (rows.try_into().unwrap(), columns.try_into().unwrap())
}

impl Pty {
    /// `size` is columns and rows.
    pub fn spawn(mut command: Command, size: (u16, u16)) -> Self {
        let master = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&master, FdFlags::CLOEXEC).and(grantpt(&master)).and(unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = File::from(rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap());
        let (rows, columns) = set_size(&slave, size);
        let seen = Seen { parser: vt100::Parser::new(rows, columns, 0), bytes: Vec::new(), shown: 0 };
        let shared =
            Arc::new(Shared { seen: Mutex::new(seen), changed: Condvar::new(), closing: AtomicBool::new(false) });
        let (mut source, filled) = (master.try_clone().unwrap(), Arc::clone(&shared));
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let (Ok(count @ 1..), false) = (source.read(&mut buffer), filled.closing.load(Ordering::SeqCst)) {
                filled.seen.lock().unwrap().add(&buffer[..count]);
                filled.changed.notify_all();
            }
        });
        let stream = || slave.try_clone().unwrap();
        command.env("TERM", "xterm-256color").stdin(stream()).stdout(stream()).stderr(stream()).process_group(0);
        Self { child: command.spawn().unwrap(), master: Some(master), slave, shared, reader: Some(reader) }
    }

    pub fn send(&self, keys: impl AsRef<[u8]>) -> &Self {
        self.master.as_ref().unwrap().write_all(keys.as_ref()).unwrap();
        self
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.send(format!("\x1b[200~{text}\x1b[201~"))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn resize(&self, size: (u16, u16)) -> &Self {
        let mut seen = self.shared.seen.lock().unwrap();
        let (rows, columns) = set_size(&self.slave, size);
        seen.parser.set_size(rows, columns);
        // It is not the program's controlling terminal, so the system sends no signal.
        self.signal(Signal::WINCH);
        self
    }

    pub fn look<T>(&self, look: impl FnOnce(&Seen) -> T) -> T {
        look(&self.shared.seen.lock().unwrap())
    }

    pub fn text(&self) -> String {
        self.look(Seen::text)
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Seen) -> bool) -> &Self {
        let seen = self.shared.seen.lock().unwrap();
        let (seen, waited) = self.shared.changed.wait_timeout_while(seen, DEADLINE, |seen| !holds(seen)).unwrap();
        let screen = waited.timed_out().then(|| seen.text());
        drop(seen);
        assert!(screen.is_none(), "gave up waiting for {what}\n--- the screen\n{}", screen.unwrap_or_default());
        self
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        self.until(text, |seen| seen.text().contains(text))
    }

    #[track_caller]
    pub fn loses(&self, text: &str) -> &Self {
        self.until(&format!("{text} to go"), |seen| !seen.text().contains(text))
    }

    /// Waits until all that has been written so far is on the screen.
    pub fn drain(&self) -> &Self {
        const MARK: &str = "\x1b]777;drained\x07";
        let before = self.look(|seen| seen.raw().matches(MARK).count());
        (&self.slave).write_all(MARK.as_bytes()).unwrap();
        self.until("the output to drain", |seen| seen.raw().matches(MARK).count() > before)
    }

    /// Whether it echoes and reads by lines, as a shell expects.
    pub fn is_cooked(&self) -> bool {
        tcgetattr(&self.slave).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
    }

    /// As when its window is closed.
    pub fn hang_up(&mut self) {
        self.shared.closing.store(true, Ordering::SeqCst);
        // This wakes the reader.
        let _ = self.slave.write_all(b" ");
        self.reader.take().map(JoinHandle::join);
        self.master = None;
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            ProcessTree(self.child.id()).kill();
            let _ = self.child.kill();
        }
        self.hang_up();
        let _ = self.child.wait();
    }
}
