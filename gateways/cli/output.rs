//! What commands print. Write with `writeln!(io::stdout(), ..)?` and never `println!`, which panics on a closed pipe.

use std::borrow::Cow;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args, Clone, Copy)]
pub struct OutputArgs {
    /// Print text, or one line of JSON
    #[arg(long, global = true, value_enum, default_value_t, value_name = "FORMAT")]
    pub output_format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl OutputArgs {
    /// Prints a command's answer: `value` as one line of JSON, or else `text`.
    pub fn print(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<ExitCode> {
        let answer = match self.output_format {
            Format::Json => serde_json::to_string(value)?,
            Format::Text => printable(&text()).into_owned(),
        };
        if !answer.is_empty() {
            writeln!(io::stdout(), "{}", answer.trim_end_matches('\n'))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Tells the user something on stderr. If that is closed, there is nobody to tell.
pub fn notify(message: &str) {
    let _ = writeln!(io::stderr(), "tidecode: {}", printable(message));
}

/// Lines of space-padded cells. A cell stays on its line, whatever it holds.
pub fn columns<R: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = R>) -> String {
    let cells = |row: R| row.into_iter().map(|cell| cell.as_ref().replace(char::is_control, " ")).collect();
    let rows: Vec<Vec<String>> = rows.into_iter().map(cells).collect();
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        // `format!` panics on a width above 65,535.
        let pad = |(cell, width): (&String, &usize)| format!("{cell}{}", " ".repeat(*width - cell.chars().count()));
        let padded: Vec<_> = row.iter().zip(&widths).map(pad).collect();
        format!("{}\n", padded.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// Strips control characters, except newline and tab, so that the text cannot inject escape codes.
pub fn printable(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| c.is_control() && c != '\n' && c != '\t';
    if text.contains(obeyed) { text.replace(obeyed, "").into() } else { text.into() }
}
