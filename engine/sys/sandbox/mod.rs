//! A sandbox that outlasts its commands. This program runs inside it as a helper, which starts them.

mod helper;
mod link;
mod obstacle;
mod ports;
mod wire;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

pub use link::{ConfinedChild, Link};
pub use obstacle::explain;
pub use ports::{host_ports, host_sockets};

const HELPER_FLAG: &str = "--sandbox-helper";
const PROBE_FLAG: &str = "--sandbox-probe";
/// What the probe prints if it could neither write nor connect.
pub const PROBE_PASSED: &str = "both refused";

/// Whether this program has shown that it can be the helper.
static CAN_HELP: AtomicBool = AtomicBool::new(false);

/// How this system confines commands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bubblewrap,
    Seatbelt,
}

pub const KIND: Kind = if cfg!(target_vendor = "apple") { Kind::Seatbelt } else { Kind::Bubblewrap };

/// Call this first in `main`. If the program was started inside a sandbox, it does its work there and exits.
/// Without this call, the sandbox is unavailable.
pub fn serve_if_asked() {
    CAN_HELP.store(true, Ordering::Relaxed);
    let mut arguments = std::env::args_os().skip(1);
    let done = match arguments.next() {
        Some(flag) if flag == HELPER_FLAG => helper::serve(),
        Some(flag) if flag == PROBE_FLAG => probe(arguments.collect()),
        _ => return,
    };
    if let Err(error) = &done {
        eprintln!("{error}");
    }
    std::process::exit(done.is_err().into());
}

/// This program, by a path that outlasts an upgrade where there is one.
pub fn program() -> io::Result<PathBuf> {
    if !CAN_HELP.load(Ordering::Relaxed) {
        return Err(io::Error::other("this program does not call `sandbox::serve_if_asked` when it starts"));
    }
    if KIND == Kind::Bubblewrap { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The arguments, for this program, with which it tries to write `file` and to connect to `port` on loopback.
pub fn probe_arguments(file: PathBuf, port: u16) -> [OsString; 3] {
    [PROBE_FLAG.into(), file.into(), port.to_string().into()]
}

fn probe(arguments: Vec<OsString>) -> io::Result<()> {
    let [file, port] = &arguments[..] else { return Err(io::Error::other("the probe takes a file and a port")) };
    let port: u16 = port.to_string_lossy().parse().map_err(io::Error::other)?;
    if std::fs::File::create(file).is_ok() {
        return Err(io::Error::other("it let a command write outside the project"));
    }
    if std::net::TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, port)).is_ok() {
        return Err(io::Error::other("it let a command connect to this machine"));
    }
    println!("{PROBE_PASSED}");
    Ok(())
}
