//! `tidecode output`: the files that a session has published.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use serde_json::json;
use tidecode_api::outputs::{Deliverable, Deliverables, OutputPreview, RevisionInfo, Revisions};
use tidecode_client::{Client, escape};
use tidecode_sys::advice;
use tidecode_sys::fs::{self, real_path};

use super::output::{Format, OutputArgs, notify};
use super::{Global, connect};

/// Read the files that a session has put in output/
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode output list ses_1a2b3c")]
pub struct Outputs {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List a session's outputs, newest first
    #[command(after_help = "Example:\n  tidecode output list ses_1a2b3c")]
    List {
        /// The session's id
        #[arg(value_name = "SESSION")]
        chat: String,
    },

    /// Print an output's text
    #[command(after_help = "Example:\n  tidecode output show ses_1a2b3c report.md > draft.md")]
    Show(Version),

    /// List an output's revisions, newest first
    #[command(after_help = "Example:\n  tidecode output revisions ses_1a2b3c report.md")]
    Revisions(Named),

    /// Write an output's bytes to a file
    #[command(after_help = "Example:\n  tidecode output export ses_1a2b3c chart.png ./chart.png")]
    Export {
        #[command(flatten)]
        version: Version,

        /// The file to write
        path: PathBuf,
    },

    /// Make an earlier revision's bytes the current ones, as a new revision and in output/
    #[command(after_help = "Example:\n  tidecode output restore ses_1a2b3c report.md --revision rev_4d5e6f")]
    Restore {
        #[command(flatten)]
        named: Named,

        /// The revision to bring back
        #[arg(long, value_name = "ID")]
        revision: String,
    },
}

#[derive(Args)]
struct Named {
    /// The session's id
    #[arg(value_name = "SESSION")]
    chat: String,

    /// The output's id or file name
    #[arg(value_name = "OUTPUT")]
    name: String,
}

#[derive(Args)]
struct Version {
    #[command(flatten)]
    named: Named,

    /// This revision, and not the current one
    #[arg(long, value_name = "ID")]
    revision: Option<String>,
}

impl Named {
    fn route(&self, rest: &str, revision: Option<&str>) -> String {
        let query = revision.map(|id| format!("?revision={}", escape(id))).unwrap_or_default();
        Client::session_path(&self.chat.as_str().into(), format_args!("/output/{}{rest}{query}", escape(&self.name)))
    }
}

impl Outputs {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let output = self.output;
        match self.action {
            Action::List { chat } => {
                let list: Deliverables = client.get(&Client::session_path(&chat.as_str().into(), "/output")).await?;
                if list.deliverables.is_empty() {
                    notify("the session has put no file in output/");
                }
                if list.truncated {
                    notify("there are more outputs; these are the newest");
                }
                output.print(&list, || list.deliverables.iter().map(output_row).collect())
            }
            Action::Show(version) => show(&client, &version, output).await,
            Action::Revisions(named) => {
                let list: Revisions = client.get(&named.route("/revisions", None)).await?;
                output.print(&list, || list.revisions.iter().map(revision_row).collect())
            }
            Action::Export { version: Version { named, revision }, path } => {
                let bytes = client.download(&named.route("/content", revision.as_deref())).await?;
                replace(&path, &bytes)
                    .map_err(|error| anyhow!("cannot write {}: {}", path.display(), advice::on_path(&error)))?;
                let written = json!({ "path": path.to_string_lossy(), "bytes": bytes.len() });
                if output.output_format == Format::Text {
                    notify(&format!("wrote {} bytes to {}", bytes.len(), path.display()));
                }
                output.print(&written, String::new)
            }
            Action::Restore { named, revision } => {
                let list: Revisions =
                    client.post(&named.route("/restore", None), &json!({ "revisionId": revision })).await?;
                output.print(&list, || list.revisions.iter().take(1).map(revision_row).collect())
            }
        }
    }
}

/// A terminal gets the preview, without control characters. A file or a pipe gets the exact bytes.
async fn show(client: &Client, Version { named, revision }: &Version, output: OutputArgs) -> Result<ExitCode> {
    let preview: OutputPreview = client.get(&named.route("", revision.as_deref())).await?;
    if output.output_format == Format::Text {
        notify(&format!("{}, revision {}", preview.filename, preview.revision_id));
        if !io::stdout().is_terminal() {
            let bytes = client.download(&named.route("/content", Some(preview.revision_id.as_str()))).await?;
            io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())?;
            return Ok(ExitCode::SUCCESS);
        }
        if preview.truncated {
            notify("this is only its start; redirect the output to get it all");
        }
    }
    output.print(&preview, || preview.content.clone())
}

fn output_row(row: &Deliverable) -> String {
    let Deliverable { output_id, media_type, size_bytes, revision_count, updated_at, .. } = row;
    let filename = row.filename.replace(char::is_control, " ");
    format!("{output_id}\t{filename}\t{media_type}\t{size_bytes} bytes\t{revision_count} version(s)\t{updated_at}\n")
}

fn revision_row(row: &RevisionInfo) -> String {
    let RevisionInfo { revision_id, ordinal, size_bytes, created_at, produced_by, is_current } = row;
    let mark = if *is_current { "\tcurrent" } else { "" };
    format!("{revision_id}\tv{ordinal}\t{size_bytes} bytes\t{produced_by}\t{created_at}{mark}\n")
}

/// Replaces a file atomically. A device or a pipe is just written to.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return std::fs::write(path, bytes);
    }
    let path = real_path(path)?;
    let permissions = old.as_ref().map_or(fs::permissions(0o666), |old| old.permissions());
    let mut new = tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(&path))?;
    // The umask applied at creation, and may have cleared bits of the old mode.
    if let Some(old) = old {
        new.as_file().set_permissions(old.permissions())?;
    }
    new.write_all(bytes).and_then(|()| new.as_file().sync_all())?;
    Ok(new.persist(&path).map(drop)?)
}
