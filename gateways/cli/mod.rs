//! The command line. A command parses its flags, calls the engine through the client, and prints.

mod about;
mod acp;
mod admin;
mod browser;
mod chat;
mod connect;
mod demo;
mod exit;
mod export;
mod extensions;
mod headless;
mod init;
mod listen;
mod loadtest;
mod log;
mod mcp;
mod mcp_servers;
mod models;
mod output;
mod outputs;
mod permissions;
mod print;
mod provider_test;
mod providers;
mod run;
mod scripted;
mod serve;
mod sessions;
mod settings;
mod sign_in;
mod trust;
mod tui;
mod usage;
mod users;
mod waiting;
mod web;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand};
use tidecode_core::permission::Mode;

pub use connect::connect;
pub use exit::BadUsage;
pub use waiting::waiting;

const VERSION: &str = env!("TIDECODE_VERSION");

const EXAMPLES: &str = r#"Examples:
  tidecode                                 # the terminal UI; outside a terminal, the server
  tidecode . -c                            # the same, on that directory's latest session
  tidecode demo                            # a whole turn, with no key or download
  tidecode run -i "fix the failing test"   # one prompt, asking before edits and commands
  tidecode -p "summarize README.md"        # one prompt, in Tidebreak's protocol"#;

const PROMPT_TIP: &str =
    r#"to send a prompt, use 'tidecode run "PROMPT"'; to work in a directory, name one that exists"#;

/// A coding-agent engine for servers, editors, terminals and pipelines
#[derive(Parser)]
#[command(name = "tidecode", version = VERSION, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    print: print::Print,

    #[command(flatten)]
    global: Global,
}

/// The flags that every command takes.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The model to use, as provider/model
    #[arg(short, long, global = true, value_name = "KEY")]
    pub model: Option<String>,

    /// The permission mode of the sessions that it starts: ask, auto, allow or plan
    #[arg(long, global = true, value_name = "MODE", value_parser = headless::named::<Mode>)]
    pub permission_mode: Option<Mode>,

    /// Use the server that runs on this data directory
    #[arg(long, global = true)]
    pub attach: bool,

    /// Use the server at this address, with the token in TIDECODE_SERVER_TOKEN
    #[arg(long, global = true, value_name = "URL")]
    pub server: Option<String>,

    /// Read the token for --server from this variable
    #[arg(long, global = true, value_name = "VAR")]
    pub server_token_env: Option<String>,

    /// When attached, work in this directory of the server's machine
    #[arg(long, global = true, value_name = "PATH")]
    pub server_dir: Option<PathBuf>,
}

/// Each variant's help text and example stand on its arguments' struct.
#[derive(Subcommand)]
enum Command {
    Tui(tui::Tui),
    Run(Box<run::RunCommand>),
    Web(web::Web),
    Serve(serve::Serve),
    Acp(acp::Acp),
    Demo(demo::Demo),

    Init(init::Init),
    Provider(providers::ProviderCommand),
    Providers(providers::ProvidersCommand),
    Model(models::ModelCommand),
    Models(models::Models),
    Settings(settings::SettingsCommand),
    McpServer(mcp_servers::McpServer),
    Plugin(extensions::PluginCommand),
    Agent(extensions::AgentCommand),
    Trust(trust::TrustCommand),
    Permissions(permissions::PermissionsCommand),

    Session(sessions::SessionCommand),
    Chat(chat::Chat),
    Undo(workspace::Undo),
    Redo(workspace::Redo),
    Attach(workspace::Attach),
    Output(outputs::Outputs),
    Worktree(workspace::Worktrees),
    Export(export::Export),
    Usage(usage::UsageCommand),

    Admin(users::AdminCommand),
    Status(admin::StatusCommand),
    Doctor(admin::Doctor),
    Debug(admin::Debug),
    Backup(admin::Backup),
    RehomeSecrets(providers::RehomeSecrets),
    Mcp(mcp::Mcp),
    Loadtest(loadtest::Loadtest),
    Completions(about::Completions),
    ManPages(about::ManPages),
    Version(about::VersionCommand),

    #[command(hide = true)]
    CheckUsage(about::CheckUsage),
    #[command(hide = true)]
    ScriptedModel(scripted::Scripted),
}

pub fn main() -> ExitCode {
    // Help and usage errors end here, before anything is opened.
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let cli = parse(&words).unwrap_or_else(|error| error.exit());
    let system = actix::System::new();
    let result = system.block_on(async {
        let result = dispatch(cli).await;
        connect::disconnect().await;
        connect::check_engine().and(result)
    });
    // Dropping the runtime would wait for its blocked threads, such as one that reads stdin.
    std::mem::forget(system);
    exit::code(result)
}

/// `tidecode DIR` and `tidecode -c` are read as if `tui` came first. Anything else that does not parse keeps its own
/// error, which may suggest the command that was meant.
fn parse(words: &[OsString]) -> Result<Cli, clap::Error> {
    let after = |start: &[&str]| Cli::try_parse_from(start.iter().map(OsString::from).chain(words.iter().cloned()));
    let mut error = match after(&["tidecode"]) {
        Ok(cli) if cli.print.is_wanted() && cli.command.is_some() => {
            let message = "-p and its flags take no command; put a command's own flags after its name";
            return Err(Cli::command().error(ErrorKind::ArgumentConflict, message));
        }
        Err(error) if matches!(error.kind(), ErrorKind::InvalidSubcommand | ErrorKind::UnknownArgument) => error,
        // The terminal UI has some of the same flags.
        Ok(cli) if cli.print.is_wanted() && !cli.print.has_prompt() => {
            return Ok(as_tui(after(&["tidecode", "tui"])).unwrap_or(cli));
        }
        parsed => return parsed,
    };
    if let Some(cli) = as_tui(after(&["tidecode", "tui"])) {
        return Ok(cli);
    }
    let names_a_command = words.iter().filter_map(|word| word.to_str()).any(Command::has_subcommand);
    if error.kind() == ErrorKind::InvalidSubcommand && !names_a_command {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![PROMPT_TIP.into()]));
    }
    Err(error)
}

fn as_tui(parsed: Result<Cli, clap::Error>) -> Option<Cli> {
    let Ok(Cli { command: Some(Command::Tui(tui)), print, global }) = parsed else { return None };
    Some(Cli { command: Some(Command::Tui(tui.without_list())), print, global })
}

async fn dispatch(cli: Cli) -> Result<ExitCode> {
    let global = &cli.global;
    if cli.print.is_wanted() {
        return cli.print.run(global).await;
    }
    let default = || match tui::has_terminal() {
        true => Command::Tui(tui::Tui::default().without_list()),
        false => Command::Serve(serve::Serve::default()),
    };
    match cli.command.unwrap_or_else(default) {
        Command::Tui(command) => command.run(global).await,
        Command::Run(command) => command.run(global).await,
        Command::Web(command) => command.run(global).await,
        Command::Serve(command) => command.run(global).await,
        Command::Acp(command) => command.run(global).await,
        Command::Demo(command) => command.run(global).await,
        Command::Init(command) => command.run(global).await,
        Command::Provider(command) => command.run(global).await,
        Command::Providers(command) => command.run(global).await,
        Command::Model(command) => command.run(global).await,
        Command::Models(command) => command.run(global).await,
        Command::Settings(command) => command.run(global).await,
        Command::McpServer(command) => command.run(global).await,
        Command::Plugin(command) => command.run(global).await,
        Command::Agent(command) => command.run(global).await,
        Command::Trust(command) => command.run(global).await,
        Command::Permissions(command) => command.run(global).await,
        Command::Session(command) => command.run(global).await,
        Command::Chat(command) => command.run(global).await,
        Command::Undo(command) => command.run(global).await,
        Command::Redo(command) => command.run(global).await,
        Command::Attach(command) => command.run(global).await,
        Command::Output(command) => command.run(global).await,
        Command::Worktree(command) => command.run(global).await,
        Command::Export(command) => command.run(global).await,
        Command::Usage(command) => command.run(global).await,
        Command::Admin(command) => command.run(global).await,
        Command::Status(command) => command.run(global).await,
        Command::Doctor(command) => command.run(global).await,
        Command::Debug(command) => command.run(global).await,
        Command::Backup(command) => command.run(global).await,
        Command::RehomeSecrets(command) => command.run(global),
        Command::Mcp(command) => command.run(global).await,
        Command::Loadtest(command) => command.run(global).await,
        Command::Completions(command) => command.run(),
        Command::ManPages(command) => command.run(),
        Command::Version(command) => command.run(),
        Command::CheckUsage(command) => command.run(),
        Command::ScriptedModel(command) => command.run(),
    }
}
