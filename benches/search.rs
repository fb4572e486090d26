//! grep and glob in a large tree, beside ripgrep where it is installed, and what one command costs.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde_json::{Value, json};
use tidecode_core::permission::ReadFilter;
use tidecode_exec::CallControl;
use tidecode_exec::backend::Local;
use tidecode_tools::{Context, Environment, Job, Toolbox};

use crate::support::{Options, block_on, median_time, milliseconds, print_table};

pub fn run(options: &Options) -> Result<()> {
    let (files, runs) = (options.size(100_000, 1000), options.size(9, 1));
    let dir = tempfile::tempdir()?;
    let root = dir.path().canonicalize()?;
    for n in 0..files {
        let path = root.join(format!("m{}/p{}/f{n}.rs", n % 40, n % 2000));
        std::fs::create_dir_all(path.parent().context("a file has a directory")?)?;
        std::fs::write(path, format!("{}fn item_{n}() {{}}\n", "let value = compute(input, 42);\n".repeat(60)))?;
    }
    let cases: [(&str, Value, &str, &[&str]); 4] = [
        ("grep", json!({ "pattern": r"fn item_777\(" }), "f777.rs:61:", &["-n", r"fn item_777\("]),
        ("glob", json!({ "pattern": "f777.*" }), "f777.rs", &["--files", "-g", "f777.*"]),
        ("glob", json!({ "pattern": "*.rs" }), ".rs", &["--files", "-g", "*.rs", "--sortr", "modified"]),
        ("bash", json!({ "command": "echo hi" }), "hi", &[]),
    ];
    let toolbox = Toolbox::new(Environment {
        shell: "bash".into(),
        max_lines: 2000,
        max_bytes: 51_200,
        hidden_env: Vec::new(),
        secret_dir: root.join("data"),
        jail: None,
        small_context: false,
        jobs: Default::default(),
        backend: Arc::new(Local),
        auto_sandbox: None,
    });
    let mut rows = vec![["call", "tidecode", "ripgrep", "ratio"].map(String::from)];
    for (tool, arguments, expected, flags) in cases {
        let ours = block_on(median_time(runs, async || {
            let output = call(&toolbox, tool, &arguments, &root).await?;
            ensure!(output.contains(expected), "{tool} gave: {output}");
            Ok(())
        }))?;
        let theirs = block_on(median_time(runs, async || {
            ensure!(!flags.is_empty(), "ripgrep has no such job");
            let mut ripgrep = Command::new("rg");
            ripgrep.args(["--hidden", "--no-require-git"]).args(flags).arg(&root).stdout(Stdio::null());
            ensure!(ripgrep.status()?.success(), "ripgrep failed");
            Ok(())
        }));
        let [theirs, ratio] = theirs.map_or(["-".into(), "-".into()], |theirs| {
            [milliseconds(theirs), format!("{:.2}", ours.div_duration_f64(theirs))]
        });
        rows.push([format!("{tool} {arguments}"), milliseconds(ours), theirs, ratio]);
    }
    print_table(&format!("search: {files} files, tools called in this process"), rows);
    Ok(())
}

async fn call(toolbox: &Toolbox, tool: &str, arguments: &Value, root: &Path) -> Result<String> {
    let context = Context {
        session: "bench".into(),
        directory: root.into(),
        seen: Arc::default(),
        editor: None,
        documents: None,
    };
    let prepared = toolbox.get(tool).context("no such tool")?.prepare(arguments.clone(), &context);
    let run = CallControl::unwatched(ReadFilter::everything());
    Ok(match prepared.map_err(|reason| anyhow!(reason))?.job {
        Job::Blocking(job) => job(run).output,
        Job::Async(job) => job(run).await.output,
        Job::Session(_) | Job::Delegate(_) => unreachable!("these tools need no session"),
    })
}
