//! Large inputs, each beside one a tenth of its size: a repository, a file, many watchers, many tools, and many
//! streams over TLS. Every call goes through a real server, and is judged and stored.

use std::fmt::Write;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tidecode_client::Client;
use tidecode_loadtest::model::{Gate, PROVIDER, Reply, Request, ScriptedModel, ScriptedProtocol};
use tidecode_loadtest::{Scratch, TestServer};

use crate::growth::{Cost, Costs, compare};
use crate::served::{Served, Transport};
use crate::support::{Options, block_on};

pub fn run(options: &Options) -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    block_on(async {
        compare(("large: a repository", "files"), options.size(100_000, 1000), repository).await?;
        compare(("large: a file", "MB"), options.size(100, 10), file).await?;
        compare(("large: one session's watchers", "watchers"), options.size(1000, 20), watchers).await?;
        compare(("large: an MCP server", "tools"), options.size(500, 20), tools).await?;
        compare(("large: a provider over TLS and HTTP/2", "streams"), options.size(1000, 20), tls).await
    })
}

/// A prompt of the form `[TOOL, ARGUMENTS]` makes the model call that tool, and then repeat the result.
fn obey(request: &Request) -> Reply {
    match (serde_json::from_str::<(String, Value)>(&request.prompt()), request.results().pop()) {
        (Ok((tool, arguments)), None) => Reply::call(&tool, arguments),
        (_, result) => Reply::text(result.unwrap_or("No call.".into())),
    }
}

struct Site {
    model: ScriptedModel,
    scratch: Scratch,
}

impl Site {
    fn new() -> Result<Self> {
        Ok(Self { model: ScriptedModel::unrecorded(obey)?, scratch: Scratch::new()? })
    }

    /// The defaults, with every call allowed and with the top-level keys of `more`.
    async fn serve(&self, more: Value) -> Result<Served> {
        let mut config = self.model.config(ScriptedProtocol::Chat);
        config["permission"] = json!({ "allow": ["*"] });
        more.as_object().into_iter().flatten().for_each(|(key, value)| config[key] = value.clone());
        self.scratch.configure(&config)?;
        Served::start(&self.scratch).await
    }

    fn shell(&self, script: &str) -> Result<()> {
        ensure!(self.scratch.command("sh").args(["-c", script]).status()?.success(), "this failed: {script}");
        Ok(())
    }

    fn has(&self, program: &str) -> bool {
        self.scratch.command(program).arg("--help").output().is_ok()
    }

    fn one_shot(&self) -> Result<(String, Cost)> {
        Ok(("`run`, with no call".into(), Cost::of_tidecode(&self.scratch, &["run", "--no-stdin", "Hi"], "No call.")?))
    }
}

/// A turn of one call, in a new session.
async fn call(served: &Served, runs: u32, call: Value, expected: &str) -> Result<Cost> {
    let session = served.session().await?;
    served.cost(runs, async || served.turn(&session, &call.to_string(), expected).await).await
}

fn echo() -> Value {
    json!(["bash", { "command": "echo $((6 * 7)) ran" }])
}

async fn repository(files: usize) -> Result<Costs> {
    let site = Site::new()?;
    let body = "let value = compute(input, 42);\n".repeat(20);
    for number in 0..files {
        // Nearly all are alike, so that git has few objects to write.
        let (dir, last) = (number / 20, if number == 77 { "fn rare() {}\n" } else { "" });
        site.scratch.write(format!("m{}/p{dir}/f{number}.rs", dir % 40), format!("{body}{last}"))?;
    }
    site.shell(
        "git init -q && git add -A && git -c gc.auto=0 -c user.name=B -c user.email=b@example.invalid commit -qm first",
    )?;
    site.scratch.write("m0/p0/f0.rs", "changed\n")?;

    let served = site.serve(json!({})).await?;
    let mut costs = Costs::new();
    served.get("/find?pattern=rare", "f77.rs").await?;
    for (tool, pattern, flags) in [("grep", "fn rare", &["-n"][..]), ("glob", "f77.*", &["--files", "-g"])] {
        costs.push((tool.into(), call(&served, 3, json!([tool, { "pattern": pattern }]), "f77.rs").await?));
        if site.has("rg") {
            let mut ripgrep = site.scratch.command("rg");
            ripgrep.args(["--hidden", "-g", "!.git"]).args(flags).args([pattern, "."]);
            costs.push(("  ripgrep".into(), Cost::of_command(&site.scratch, &mut ripgrep, "f77.rs")?));
        }
    }
    for (path, expected) in
        [("/find?pattern=rare", "f77.rs"), ("/find/file?query=f77", "f77.rs"), ("/vcs/status", "f0.rs")]
    {
        costs.push((format!("GET {path}"), served.cost(2, async || served.get(path, expected).await).await?));
    }
    let status = Cost::of_command(&site.scratch, site.scratch.command("git").args(["status", "-s"]), "f0.rs")?;
    costs.push(("  git status".into(), status));
    costs.push(("the first command, with snapshots".into(), call(&served, 1, echo(), "42 ran").await?));
    costs.push(("a later one".into(), call(&served, 3, echo(), "42 ran").await?));
    drop(served);
    if site.has("bwrap") {
        let served = site.serve(json!({ "snapshot": false, "exec": { "provider": "sandbox" } })).await?;
        costs.push(("the first command in the sandbox".into(), call(&served, 1, echo(), "42 ran").await?));
        costs.push(("a later one".into(), call(&served, 10, echo(), "42 ran").await?));
    }
    costs.push(site.one_shot()?);
    Ok(costs)
}

async fn file(megabytes: usize) -> Result<Costs> {
    let site = Site::new()?;
    let (rows, mut text) = (megabytes * 20_000, String::new());
    (0..rows).try_for_each(|row| writeln!(text, "{row:09},a row of data,with a few,columns in it."))?;
    site.scratch.write("big.csv", text)?;
    site.shell("git init -q")?;
    let served = site.serve(json!({})).await?;
    let middle = format!("{:09},", rows / 2);
    let mut costs = Costs::new();
    for (name, order, expected) in [
        ("read, in the middle", json!(["read", { "file_path": "big.csv", "offset": rows / 2 }]), &*middle),
        ("grep", json!(["grep", { "pattern": middle }]), "big.csv"),
        ("a command beside it", echo(), "42 ran"),
        ("a command that prints it", json!(["bash", { "command": "cat big.csv" }]), "a row of data"),
    ] {
        costs.push((name.into(), call(&served, 3, order, expected).await?));
    }
    let session = served.session().await?;
    let path = |rest| Client::session_path(&session, rest);
    let edit = json!(["edit", { "file_path": "big.csv", "old_string": middle, "new_string": "edited," }]).to_string();
    costs.push(("edit".into(), served.cost(1, async || served.turn(&session, &edit, "(+1 -1)").await).await?));
    costs.push(("its diff".into(), served.cost(1, async || served.get(&path("/diff"), "+edited,").await).await?));
    costs.push(("undo".into(), served.cost(1, async || served.post(&path("/revert"), "revert").await).await?));
    let (name, answer) =
        ("attach; over 16 MiB it is refused", if megabytes > 16 { "the limit" } else { "attachment:" });
    site.model.set_script(|request| Reply::text(request.prompt()));
    costs.push((name.into(), Cost::of_tidecode(&site.scratch, &["run", "--no-stdin", "-f", "big.csv", "Hi"], answer)?));
    Ok(costs)
}

async fn watchers(count: usize) -> Result<Costs> {
    let site = Site::new()?;
    site.model.set_script(|_| Reply::paced(100, Duration::from_millis(5), |word| format!("word{word} ")));
    let mut costs = Costs::new();
    for (name, transport) in Transport::ALL {
        let served = site.serve(json!({})).await?;
        let (session, mut watchers) = (served.session().await?, Vec::new());
        let path = Client::session_path(&session, "/journal");
        let join = async || {
            for _ in 0..count {
                watchers.push(served.watch(&path, transport).await?);
            }
            Ok(())
        };
        costs.push((format!("{name}: all connect"), served.cost(1, join).await?));
        let turn = async || {
            let read = try_join_all(watchers.iter_mut().map(|watcher| watcher.until("turn_completed")));
            futures::try_join!(read, served.turn(&session, "Go", "word99")).map(drop)
        };
        costs.push((format!("{name}: 100 deltas over 500 ms, to all"), served.cost(1, turn).await?));
    }
    Ok(costs)
}

/// Answers each request with the file that is named after its method.
const MCP_SERVER: &str = r#"while read -r line; do
  [[ $line =~ \"id\":([0-9]+) ]] && id=${BASH_REMATCH[1]} && [[ $line =~ \"method\":\"([a-z/]+) ]] || continue
  printf '{"jsonrpc":"2.0","id":%s,"result":' $id; cat "mcp/${BASH_REMATCH[1]}"; echo }
done"#;

async fn tools(count: usize) -> Result<Costs> {
    let site = Site::new()?;
    let parameter =
        |number| (format!("p{number}"), json!({ "type": "string", "description": "One of its parameters" }));
    let schema = json!({ "type": "object", "properties": Value::from_iter((0..6).map(parameter)) });
    let description = "It does one thing, with some care. ".repeat(7);
    let tool = |number| json!({ "name": format!("tool_{number}"), "description": description, "inputSchema": schema });
    let server = json!({ "name": "many", "version": "1" });
    for (method, result) in [
        (
            "initialize",
            json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": server }),
        ),
        ("tools/list", json!({ "tools": Value::from_iter((0..count).map(tool)) })),
        ("tools/call", json!({ "content": [{ "type": "text", "text": "It is done." }] })),
    ] {
        site.scratch.write(format!("mcp/{method}"), result.to_string())?;
    }
    let served = site.serve(json!({ "mcp": { "many": { "command": "bash", "args": ["-c", MCP_SERVER] } } })).await?;
    let last = || json!([format!("mcp__many__tool_{}", count - 1), {}]);
    Ok(vec![
        ("the first turn, with a call".into(), call(&served, 1, last(), "It is done.").await?),
        ("a later one".into(), call(&served, 20, last(), "It is done.").await?),
        site.one_shot()?,
    ])
}

async fn tls(streams: usize) -> Result<Costs> {
    const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
    let mut site = Site::new()?;
    if !site.has("node") || !site.has("openssl") {
        eprintln!("TLS is skipped: it needs node and openssl");
        return Ok(Costs::new());
    }
    let mut front = site.scratch.command("node");
    front.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/tls-front.mjs"));
    front.arg(site.model.url()).arg(&site.scratch.root);
    let front = TestServer::start(front, &site.scratch).await?;
    // Reading the system's certificates is part of the cost.
    let own = fs::read_to_string(site.scratch.root.join("certificate.pem")).context("it made no certificate")?;
    let roots = own + &fs::read_to_string(SYSTEM_ROOTS).unwrap_or_default();
    let roots = site.scratch.write(site.scratch.root.join("roots.pem"), roots)?;
    site.scratch.env.insert("SSL_CERT_FILE".into(), roots.into());
    let mut provider = site.model.provider(ScriptedProtocol::Chat);
    provider["options"]["baseURL"] = format!("{}/v1", front.url).into();
    let served = site.serve(json!({ "provider": { PROVIDER: provider } })).await?;
    let mut costs = vec![site.one_shot()?, ("a turn".into(), call(&served, 20, json!("Hi"), "No call.").await?)];

    // No reply ends until all have begun.
    let (gate, mut begun) = (Gate::new(), 0);
    site.model.set_script(move |_| {
        begun += 1;
        if begun == streams {
            gate.open();
        }
        Reply::text("Begun. ").then(Reply::hold(&gate)).then(Reply::deltas((0..100).map(|word| format!("word{word} "))))
    });
    let sessions = try_join_all((0..streams).map(|_| served.session())).await?;
    let turns = async || {
        let all = try_join_all(sessions.iter().map(|session| served.turn(session, "Go", "word99")));
        tokio::time::timeout(Duration::from_secs(60), all).await.context("they did not all stream at once")?.map(drop)
    };
    costs.push(("a turn in each session, all at once".into(), served.cost(1, turns).await?));
    Ok(costs)
}
