//! Ways to damage an input: as bytes, as a list, or as JSON.

use std::ops::{Deref, DerefMut};

use fastrand::Rng;
use serde_json::{Value, json};

use super::keep;

/// What trips parsers of any format.
const AWKWARD: &[&[u8]] = &[
    b"\0",
    b"\n",
    b"\r",
    b"\r\n",
    b" ",
    b"\t",
    b"\"",
    b"\\",
    b"\xff",
    b"\x80",
    b"\xc3",
    b"\xef\xbb\xbf",
    "é".as_bytes(),
    "😀".as_bytes(),
    "\u{2028}".as_bytes(),
    b"0",
    b"-1",
    b"4294967296",
    b"9223372036854775807",
    b"18446744073709551615",
    b"\xff\xff\xff\xff",
];

pub struct Mutator {
    random: Rng,
    /// How far a repetition may make an input grow.
    growth_bytes_max: usize,
}

impl Deref for Mutator {
    type Target = Rng;

    fn deref(&self) -> &Rng {
        &self.random
    }
}

impl DerefMut for Mutator {
    fn deref_mut(&mut self) -> &mut Rng {
        &mut self.random
    }
}

impl Mutator {
    pub(super) fn new(seed: u64, growth_bytes_max: usize) -> Self {
        Self { random: Rng::with_seed(seed).fork(), growth_bytes_max }
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.usize(..items.len())]
    }

    /// A few changes. `words` are pieces of the format.
    pub fn bytes(&mut self, input: &[u8], words: &[&str]) -> Vec<u8> {
        let (mut bytes, mut may_grow) = (input.to_vec(), self.u8(..20) == 0);
        for _ in 0..self.usize(1..=4) {
            let start = self.usize(..=bytes.len());
            let longest = *self.pick(&[0, 1, 4, 16, 200]);
            let span = start..bytes.len().min(start + self.usize(..=longest));
            let piece = match self.u8(..8) {
                0 => Vec::new(),
                1 => span.clone().map(|_| self.u8(..)).collect(),
                2 => self.pick(AWKWARD).to_vec(),
                3 => bytes.iter().skip(self.usize(..=bytes.len())).take(self.usize(..80)).copied().collect(),
                4 => bytes[span.clone()].repeat(2),
                _ if words.is_empty() => bytes[span.clone()].iter().map(|byte| byte ^ (1 << self.u8(..8))).collect(),
                _ => self.pick(words).as_bytes().to_vec(),
            };
            // Repetition finds deep recursion, and work that grows with the square.
            let most = if std::mem::take(&mut may_grow) { self.growth_bytes_max >> self.u8(..8) } else { 0 };
            bytes.splice(span, piece.repeat((most / piece.len().max(1)).max(1)));
        }
        if self.u8(..20) == 0 {
            bytes.truncate(self.usize(..=bytes.len()));
        }
        keep(&bytes);
        bytes
    }

    pub fn text(&mut self, input: &str, words: &[&str]) -> String {
        String::from_utf8_lossy(&self.bytes(input.as_bytes(), words)).into_owned()
    }

    /// Drops, repeats or moves an item.
    pub fn list<T: Clone>(&mut self, items: &mut Vec<T>) {
        if !items.is_empty() {
            let item = items.remove(self.usize(..items.len()));
            for _ in 0..self.usize(..3) {
                items.insert(self.usize(..=items.len()), item.clone());
            }
        }
    }

    /// Changes one value somewhere inside. `words` are keys and texts of the format.
    pub fn json(&mut self, value: &mut Value, words: &[&str]) {
        self.change(value, words);
        keep(value.to_string().as_bytes());
    }

    fn change(&mut self, value: &mut Value, words: &[&str]) {
        match (value, self.u8(..10)) {
            (Value::Array(items), 0..2) => self.list(items),
            (Value::Array(items), 2..9) if !items.is_empty() => {
                let at = self.usize(..items.len());
                self.change(&mut items[at], words);
            }
            (Value::Object(fields), choice @ 0..9) if !fields.is_empty() => {
                let key = fields.keys().nth(self.usize(..fields.len())).unwrap().clone();
                match choice {
                    0 => drop(fields.shift_remove(&key)),
                    1 => drop(fields.insert((*self.pick(words)).to_owned(), fields[&key].clone())),
                    _ => self.change(&mut fields[&key], words),
                }
            }
            (Value::String(text), 0..3) => *text = self.text(text, words),
            (value @ Value::String(_), 3..8) => *value = (*self.pick(words)).into(),
            (value @ Value::Number(_), 0..8) => {
                *value = self
                    .pick(&[
                        json!(0),
                        json!(1),
                        json!(-1),
                        json!(u32::MAX),
                        json!(i64::MAX),
                        json!(u64::MAX),
                        json!(1e308),
                    ])
                    .clone();
            }
            (value, _) => {
                let odd = [json!(null), json!(true), json!(0), json!(""), json!([]), json!({}), json!([value])];
                *value = self.pick(&odd).clone();
            }
        }
    }

    /// The same bytes, as reads might bring them.
    pub fn reads<'a>(&mut self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let longest = self.pick(&[1, 3, 50, 1_000]).max(&(bytes.len() / 200)).to_owned();
        let read = || bytes.split_off(..self.usize(1..=longest).min(bytes.len())).filter(|read| !read.is_empty());
        std::iter::from_fn(read).collect()
    }
}
