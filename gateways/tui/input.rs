//! Keys, pastes and the mouse wheel, and reading them from a terminal's bytes.

use std::time::Duration;

pub const NONE: u8 = 0;
pub const SHIFT: u8 = 1;
pub const ALT: u8 = 2;
pub const CTRL: u8 = 4;

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";

/// How long the rest of an escape sequence, or of a paste, may take to arrive.
const SEQUENCE_WAIT: Duration = Duration::from_millis(25);
const PASTE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Char(char),
    Enter,
    Tab,
    Backspace,
    Delete,
    Esc,
    Up,
    Down,
    Left,
    Right,
    Home,
    End,
    PageUp,
    PageDown,
    F2,
}

/// The modifiers and the key. A capital character has no `SHIFT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub u8, pub Code);

#[derive(Debug, PartialEq)]
pub enum TerminalInput {
    Key(Key),
    Paste(String),
    /// Lines, downwards.
    Wheel(isize),
}

impl Key {
    /// From a name such as `ctrl+x` or `alt+space`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let (modifier, key) = name.split_once(['+', '-'])?;
        let modifier = match modifier.trim() {
            "ctrl" | "control" => CTRL,
            "alt" | "meta" | "option" => ALT,
            _ => return None,
        };
        let character = if key.trim() == "space" { ' ' } else { key.trim().parse().ok()? };
        Some(Self(modifier, Code::Char(character)))
    }
}

#[derive(Default)]
pub struct InputDecoder {
    pending: Vec<u8>,
    /// How much of an open paste is known not to hold its end.
    searched: usize,
}

impl InputDecoder {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<TerminalInput> {
        self.pending.extend_from_slice(bytes);
        let mut inputs = Vec::new();
        let mut at = 0;
        loop {
            let rest = &self.pending[at..];
            let next = match rest.strip_prefix(PASTE_START) {
                Some(body) => paste(body, &mut self.searched),
                None => decode(rest),
            };
            let Some((length, input)) = next else { break };
            inputs.extend(input);
            at += length;
        }
        self.pending.drain(..at);
        inputs
    }

    /// How long to wait for the rest of what has begun, before calling `flush`.
    pub fn patience(&self) -> Option<Duration> {
        let wait = if self.pending.starts_with(PASTE_START) { PASTE_WAIT } else { SEQUENCE_WAIT };
        self.pending.starts_with(&[ESC]).then_some(wait)
    }

    pub fn flush(&mut self) -> Vec<TerminalInput> {
        if self.pending.starts_with(PASTE_START) {
            return self.feed(PASTE_END);
        }
        Vec::from_iter((std::mem::take(&mut self.pending) == [ESC]).then_some(TerminalInput::Key(Key(NONE, Code::Esc))))
    }
}

/// How many bytes were read, and what they mean, if anything. `None` if more must come.
type Decoded = Option<(usize, Option<TerminalInput>)>;

fn paste(body: &[u8], searched: &mut usize) -> Decoded {
    let Some(end) = body[*searched..].windows(PASTE_END.len()).position(|window| window == PASTE_END) else {
        *searched = body.len().saturating_sub(PASTE_END.len());
        return None;
    };
    let end = end + std::mem::take(searched);
    let text = String::from_utf8_lossy(&body[..end]).replace("\r\n", "\n").replace('\r', "\n");
    Some((PASTE_START.len() + end + PASTE_END.len(), Some(TerminalInput::Paste(text))))
}

fn decode(bytes: &[u8]) -> Decoded {
    match bytes {
        [] | [ESC] => None,
        [ESC, ESC, ..] => Some((1, Some(TerminalInput::Key(Key(NONE, Code::Esc))))),
        [ESC, b'[' | b'O', rest @ ..] => {
            let end = rest.iter().position(|byte| !(b' '..=b'?').contains(byte))?;
            Some((end + 3, sequence(&String::from_utf8_lossy(&rest[..end]), rest[end])))
        }
        // A terminal's late answer to some earlier program's query is not typing.
        [ESC, b']' | b'P' | b'_', rest @ ..] => {
            let end =
                (1..=rest.len()).find(|end| rest[..*end].ends_with(b"\x07") || rest[..*end].ends_with(b"\x1b\\"))?;
            Some((end + 2, None))
        }
        [ESC, rest @ ..] => character(rest)
            .map(|(length, Key(held, code))| (length + 1, Some(TerminalInput::Key(Key(held | ALT, code))))),
        _ => character(bytes).map(|(length, key)| (length, Some(TerminalInput::Key(key)))),
    }
}

fn character(bytes: &[u8]) -> Option<(usize, Key)> {
    let start = &bytes[..bytes.len().min(4)];
    let chunk = start.utf8_chunks().next()?;
    match chunk.valid().chars().next() {
        Some(character) => Some((character.len_utf8(), key(character, NONE))),
        None if std::str::from_utf8(start).is_err_and(|error| error.error_len().is_none()) => None,
        None => Some((chunk.invalid().len(), key(char::REPLACEMENT_CHARACTER, NONE))),
    }
}

fn key(character: char, held: u8) -> Key {
    match character {
        // The second is the keypad's, in kitty's protocol.
        '\r' | '\u{e046}' => Key(held, Code::Enter),
        '\t' => Key(held, Code::Tab),
        '\x1b' => Key(held, Code::Esc),
        '\x7f' | '\x08' => Key(held, Code::Backspace),
        '\0' => Key(held | CTRL, Code::Char(' ')),
        '\x01'..='\x1f' => Key(held | CTRL, Code::Char(char::from(character as u8 | 0x40).to_ascii_lowercase())),
        _ if held == SHIFT => Key(NONE, Code::Char(character.to_ascii_uppercase())),
        _ => Key(held, Code::Char(character)),
    }
}

fn sequence(parameters: &str, last: u8) -> Option<TerminalInput> {
    let number = |text: &str| text.split(':').next().and_then(|digits| digits.parse::<u32>().ok());
    let numbers: Vec<_> = parameters.trim_start_matches('<').split(';').map(number).collect();
    let nth = |at: usize| numbers.get(at).copied().flatten();
    if parameters.starts_with('<') {
        return match (nth(0)?, last) {
            (64, b'M') => Some(TerminalInput::Wheel(-3)),
            (65, b'M') => Some(TerminalInput::Wheel(3)),
            _ => None,
        };
    }
    let held = nth(1).map_or(NONE, |held| held.saturating_sub(1) as u8 & (SHIFT | ALT | CTRL));
    let code = match (last, nth(0)) {
        // kitty's protocol, in which the private characters are keys without text, and xterm's `modifyOtherKeys`.
        (b'u', Some(0xe000..=0xe045 | 0xe047..=0xf8ff)) => return None,
        (b'u', character) => return Some(TerminalInput::Key(key(char::from_u32(character?)?, held))),
        (b'~', Some(27)) => return Some(TerminalInput::Key(key(char::from_u32(nth(2)?)?, held))),
        (b'Z', _) => return Some(TerminalInput::Key(Key(SHIFT, Code::Tab))),
        (b'A', _) => Code::Up,
        (b'B', _) => Code::Down,
        (b'C', _) => Code::Right,
        (b'D', _) => Code::Left,
        (b'H', _) | (b'~', Some(1 | 7)) => Code::Home,
        (b'F', _) | (b'~', Some(4 | 8)) => Code::End,
        (b'Q', _) | (b'~', Some(12)) => Code::F2,
        (b'~', Some(3)) => Code::Delete,
        (b'~', Some(5)) => Code::PageUp,
        (b'~', Some(6)) => Code::PageDown,
        _ => return None,
    };
    Some(TerminalInput::Key(Key(held, code)))
}
