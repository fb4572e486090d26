//! `posix_spawn` with a new session.
//!
//! A new session has no controlling terminal, so a password prompt fails instead of taking the user's keys. The
//! standard library can only start one from `pre_exec`, which forces a fork: 22 ms in a large process against 0.7.

#![expect(unsafe_code, reason = "no stable library offers posix_spawn with both setsid and chdir")]

use std::ffi::{CString, c_char, c_int, c_short};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::process::Pid;

use super::ProcessCommand;

/// `POSIX_SPAWN_SETSID`. A new pipe is inheritable for a moment there, so all but the three streams are closed too.
#[cfg(target_vendor = "apple")]
const SETSID: c_short = 0x400 | libc::POSIX_SPAWN_CLOEXEC_DEFAULT as c_short;
#[cfg(not(target_vendor = "apple"))]
const SETSID: c_short = libc::POSIX_SPAWN_SETSID;
const FLAGS: c_short = SETSID | (libc::POSIX_SPAWN_SETSIGDEF | libc::POSIX_SPAWN_SETSIGMASK) as c_short;

/// Starts `command` with `stdio` as its descriptors 0, 1 and 2. It leads a new session and process group.
pub(crate) fn spawn(command: &ProcessCommand, stdio: [BorrowedFd; 3]) -> io::Result<Pid> {
    let argv = command.argv.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
    let mut env = command.env.clone();
    super::variable_sets::remove_halves(&mut env);
    let env = env.iter().map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let env = env.collect::<Result<Vec<_>, _>>()?;
    let cwd = CString::new(command.cwd.as_os_str().as_bytes())?;
    let program = argv.first().ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "the command is empty"))?;
    let argv = pointers(&argv);
    let env = pointers(&env);

    let mut actions = MaybeUninit::uninit();
    let mut attributes = MaybeUninit::uninit();
    let mut signals = MaybeUninit::uninit();
    let mut pid = 0;
    // SAFETY: each of the three structures is initialised by its own function before any other use, and stays in
    // place until its guard destroys it. The strings and the null-terminated arrays outlive the call.
    unsafe {
        check(libc::posix_spawn_file_actions_init(actions.as_mut_ptr()))?;
        let actions = DestroyOnDrop(actions.as_mut_ptr(), libc::posix_spawn_file_actions_destroy);
        check(libc::posix_spawnattr_init(attributes.as_mut_ptr()))?;
        let attributes = DestroyOnDrop(attributes.as_mut_ptr(), libc::posix_spawnattr_destroy);

        for (target, source) in (0..).zip(stdio) {
            check(libc::posix_spawn_file_actions_adddup2(actions.0, source.as_raw_fd(), target))?;
        }
        check(libc::posix_spawn_file_actions_addchdir_np(actions.0, cwd.as_ptr()))?;
        libc::sigemptyset(signals.as_mut_ptr());
        check(libc::posix_spawnattr_setsigmask(attributes.0, signals.as_ptr()))?;
        // Rust ignores SIGPIPE, and a child would inherit that: `yes | head` would complain.
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGPIPE);
        check(libc::posix_spawnattr_setsigdefault(attributes.0, signals.as_ptr()))?;
        check(libc::posix_spawnattr_setflags(attributes.0, FLAGS))?;
        check(libc::posix_spawnp(&mut pid, program.as_ptr(), actions.0, attributes.0, argv.as_ptr(), env.as_ptr()))?;
    }
    Ok(Pid::from_raw(pid).expect("posix_spawn gave a pid"))
}

struct DestroyOnDrop<T>(*mut T, unsafe extern "C" fn(*mut T) -> c_int);

impl<T> Drop for DestroyOnDrop<T> {
    fn drop(&mut self) {
        // SAFETY: a guard is made only of an initialised structure and its destructor.
        unsafe { self.1(self.0) };
    }
}

fn pointers(strings: &[CString]) -> Vec<*mut c_char> {
    strings.iter().map(|string| string.as_ptr().cast_mut()).chain([std::ptr::null_mut()]).collect()
}

fn check(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) }
}
