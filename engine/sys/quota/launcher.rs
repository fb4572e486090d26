//! The programs in front of bubblewrap that put a command under its user's limits.
//!
//! Each changes its own process and execs the next. Doing that in `pre_exec` would make the node fork.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Resource, getrlimit};

use super::cgroup::UserCgroup;
use crate::jail::ISOLATION;

pub const NICENESS: &str = "10";
const FIRST_FOR_OOM_KILLER: &str = "echo 1000 > /proc/self/oom_score_adj";

pub enum LimitWrapper {
    Cgroup(UserCgroup),
    /// `RLIMIT_NPROC` counts an account's tasks in one user namespace and below it, so each user has a namespace.
    Rlimit {
        namespace: File,
        processes: u64,
    },
    /// Only lowers the command's priority.
    Plain,
}

impl LimitWrapper {
    pub fn rlimit(processes: u64) -> io::Result<Self> {
        let mut unshare = Command::new(program("unshare")?);
        unshare.args(["--map-current-user", "/bin/sh", "-c", "echo; read _"]).env_clear().current_dir("/");
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let is_ready = holder.stdout.take().is_some_and(|mut stdout| stdout.read_exact(&mut [0]).is_ok());
        let namespace = File::open(format!("/proc/{}/ns/user", holder.id()));
        // This closes its stdin. The open file keeps the namespace.
        holder.wait()?;
        if !is_ready {
            return Err(io::Error::other("unshare could not make a user namespace"));
        }
        let processes = processes.min(getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX));
        Ok(Self::Rlimit { namespace: namespace?, processes })
    }

    /// Tries the limit out. An error says why it is of no use here.
    pub fn check_rlimit() -> Result<(), String> {
        let starts_under = |processes| Self::rlimit(processes)?.can_start(&[]);
        // A sandbox has three processes. Before Linux 5.14 the node's own would count too.
        match (starts_under(3), starts_under(1)) {
            (Ok(true), Ok(false)) => Ok(()),
            (Ok(true), Ok(true)) => Err("RLIMIT_NPROC does not bind root".into()),
            (Ok(false), _) => Err("RLIMIT_NPROC cannot be set for each user on this system".into()),
            (Err(error), _) | (_, Err(error)) => Err(format!("RLIMIT_NPROC cannot be set for each user: {error}")),
        }
    }

    /// Whether a sandbox with these options starts.
    pub fn can_start(&self, options: &[&str]) -> io::Result<bool> {
        let argv = self.argv()?;
        let mut trial = Command::new(&argv[0]);
        trial.args(&argv[1..]).args(ISOLATION).args(["--ro-bind", "/", "/"]).args(options).args(["/bin/sh", "-c", ":"]);
        trial.env_clear().current_dir("/").stdin(Stdio::null());
        Ok(trial.output()?.status.success())
    }

    /// Ends with bubblewrap, whose options are to follow.
    pub fn argv(&self) -> io::Result<Vec<OsString>> {
        let shell = |step: &str, operand: OsString| {
            let script = format!(r#"{FIRST_FOR_OOM_KILLER}; {step} && exec "$@""#);
            vec!["/bin/sh".into(), "-c".into(), script.into(), operand]
        };
        let nice = || io::Result::Ok(vec![program("nice")?.into(), "-n".into(), NICENESS.into()]);
        let mut argv = match self {
            Self::Cgroup(cgroup) => shell(r#"echo $$ > "$0/cgroup.procs""#, cgroup.leaf().into()),
            Self::Rlimit { namespace, processes } => {
                // The option is -u in bash, and -p in dash.
                let limit =
                    shell(r#"{ ulimit -u "$0" 2> /dev/null || ulimit -p "$0"; }"#, processes.to_string().into());
                let user = format!("--user=/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
                [limit, nice()?, vec![program("nsenter")?.into(), "--preserve-credentials".into(), user.into()]]
                    .concat()
            }
            Self::Plain => [shell(":", "sh".into()), nice()?].concat(),
        };
        argv.push(program("bwrap")?.into());
        Ok(argv)
    }
}

/// Looks on the node's `PATH`. The command's own may lead into its user's directory, and these run outside the sandbox.
fn program(name: &str) -> io::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut candidates = std::env::split_paths(&path).map(|directory| directory.join(name));
    let found = candidates.find(|file| file.is_absolute() && file.is_file());
    found.ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("{name} is not installed, or not on the PATH")))
}
