//! Commands that describe the program itself.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Args, CommandFactory};
use clap_mangen::Man;
use tidecode_sys::advice;

use super::output::OutputArgs;
use super::{Cli, VERSION};

/// Print the version
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode version")]
pub struct VersionCommand {
    #[command(flatten)]
    output: OutputArgs,
}

impl VersionCommand {
    pub fn run(self) -> Result<ExitCode> {
        self.output.print(&serde_json::json!({ "version": VERSION }), || format!("tidecode {VERSION}"))
    }
}

/// Print the completion script for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode completions bash > ~/.local/share/bash-completion/completions/tidecode")]
pub struct Completions {
    /// The shell that will load the script
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode> {
        // The generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tidecode", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Write a man page for each command
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode man-pages ~/.local/share/man/man1")]
pub struct ManPages {
    /// The directory to write them to, which is made if need be
    #[arg(value_name = "DIR")]
    dir: PathBuf,
}

impl ManPages {
    pub fn run(self) -> Result<ExitCode> {
        let mut program = Cli::command().disable_help_subcommand(true);
        program.build();
        let dir = self.dir.display();
        let written = fs::create_dir_all(&self.dir).and_then(|()| self.write(&program));
        let count = written.map_err(|error| anyhow!("cannot write to {dir}: {}", advice::on_path(&error)))?;
        writeln!(io::stdout(), "wrote {count} pages to {dir}")?;
        Ok(ExitCode::SUCCESS)
    }

    /// Writes the page of `command` and those of the commands under it, and counts them.
    fn write(&self, command: &clap::Command) -> io::Result<usize> {
        let man = Man::new(command.clone()).source(format!("tidecode {VERSION}"));
        let mut page = Vec::new();
        man.render(&mut page)?;
        // What follows the options is always examples, whose lines must stay as they are.
        let page = ["Example", "Examples"].iter().fold(String::from_utf8_lossy(&page).into_owned(), |page, label| {
            page.replace(&format!(".SH EXTRA\n{label}:\n"), ".SH EXAMPLES\n.nf\n")
        });
        fs::write(self.dir.join(man.get_filename()), page)?;
        let mut shown = command.get_subcommands().filter(|under| !under.is_hide_set());
        shown.try_fold(1, |count, under| Ok(count + self.write(under)?))
    }
}

/// Parse a command line and run nothing, so that examples can be tested
#[derive(Args)]
pub struct CheckUsage {
    #[arg(last = true)]
    words: Vec<OsString>,
}

impl CheckUsage {
    pub fn run(self) -> Result<ExitCode> {
        super::parse(&self.words).unwrap_or_else(|error| error.exit());
        Ok(ExitCode::SUCCESS)
    }
}
