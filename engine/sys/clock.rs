//! The time of day.

use std::mem::MaybeUninit;
use std::time::{SystemTime, UNIX_EPOCH};

use tidecode_core::session::Millis;

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
}

/// The local date, as `2025-01-31`.
#[expect(unsafe_code, reason = "the C library reads one zone's file, where a time zone crate first lists them all")]
pub fn today() -> Option<String> {
    let seconds = (now() / 1000) as _;
    let mut time = MaybeUninit::uninit();
    // SAFETY: both pointers are valid for the call, which returns the second, filled in, or else null.
    let time = unsafe { libc::localtime_r(&seconds, time.as_mut_ptr()).as_ref() }?;
    Some(format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday))
}
