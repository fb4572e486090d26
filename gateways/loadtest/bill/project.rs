//! The repository that the agent works in: source files of 6 KB, and checks that print 2 KB.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::Plan;
use crate::Scratch;

/// Every line of a file or of a check's output has 40 bytes, and is unlike any other.
pub const FILE_LINES: usize = 150;
const CHECK_LINES: usize = 50;
pub const EDIT_LINES: usize = 3;

pub struct Project {
    root: PathBuf,
    /// The lines that each file should have by now.
    files: Vec<Vec<String>>,
    rng: Rng,
}

impl Project {
    pub fn create(plan: &Plan, scratch: &Scratch) -> Result<Self> {
        let mut project = Self { root: scratch.project.clone(), files: Vec::new(), rng: Rng::with_seed(0) };
        for file in 0..plan.files {
            let lines = (0..FILE_LINES).map(|line| project.new_line(file, line)).collect();
            project.files.push(lines);
            scratch.write(path(file), project.text(file))?;
        }
        for check in 0..plan.checks {
            scratch.write(format!("checks/{check}.txt"), check_output(check))?;
        }
        scratch.write("check.sh", "cat \"checks/$1.txt\"\n")?;
        for step in [&["init", "--quiet"][..], &["add", "."], &["commit", "--quiet", "--message", "Start"]] {
            let mut git = scratch.command("git");
            git.args(["-c", "user.name=Bench", "-c", "user.email=bench@example.com"]).args(step);
            ensure!(git.status()?.success(), "`git {}` failed", step[0]);
        }
        Ok(project)
    }

    pub fn text(&self, file: usize) -> String {
        self.files[file].join("\n") + "\n"
    }

    /// Decides on new text for a few lines, and gives the old and the new. The agent is to change the disk.
    pub fn revise(&mut self, file: usize, first_line: usize) -> (String, String) {
        let lines = first_line..first_line + EDIT_LINES;
        let old = self.files[file][lines.clone()].join("\n");
        for line in lines.clone() {
            self.files[file][line] = self.new_line(file, line);
        }
        (old, self.files[file][lines].join("\n"))
    }

    pub fn is_on_disk(&self, file: usize) -> bool {
        fs::read_to_string(self.root.join(path(file))).is_ok_and(|text| text == self.text(file))
    }

    fn new_line(&mut self, file: usize, line: usize) -> String {
        format!("    let v{file:03}_{line:03} = blend(acc, {});", self.rng.u32(1_000_000..10_000_000))
    }
}

pub fn path(file: usize) -> String {
    format!("src/module_{file:03}.rs")
}

pub fn check_command(check: usize) -> String {
    format!("sh check.sh {check}")
}

pub fn check_output(check: usize) -> String {
    (0..CHECK_LINES).map(|case| format!("test suite_{check:03}::case_{case:03}_is_kept ... ok\n")).collect()
}
