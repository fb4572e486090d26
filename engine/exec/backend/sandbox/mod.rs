//! Commands under bubblewrap. A session's commands share one sandbox, for as long as it hides what it must.

mod sessions;
mod view;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::{LocalBoxFuture, OptionFuture};
use tidecode_core::permission::{Destination, HostRuling, Policy, ReadFilter};
use tidecode_core::session::SessionId;
use tidecode_sys::jail::ISOLATION;
use tidecode_sys::process::ProcessCommand;
use tidecode_sys::quota::Meter;
use tidecode_sys::sandbox::{self, Link};
use tokio::time::timeout;

use super::confinement::Bait;
use super::mounts::Mounts;
use super::{Backend, BackendSettings, CommandRequest, PROBE_OUTPUT, PROBE_TIMEOUT, Started, blocking, not_run};
use crate::network::{Forwarders, Gate, Target, proxy_variables, serve_proxy};
use crate::{CallControl, Running};
pub use sessions::Sandboxes;
use sessions::{Instance, Layout};
use view::{View, WHOLE_MACHINE};

const TMPDIR: (&str, &str) = ("TMPDIR", "/tmp");
/// The sandbox's own servers are reached directly, as they would be outside.
const OWN_HOSTS: &str = "localhost,127.0.0.1,::1,0.0.0.0";
/// A sandbox may end, or lose a mount, just as a command is sent to it.
const STARTS_MAX: usize = 3;

pub struct Bubblewrap {
    pub site: BackendSettings,
}

/// The helper needs nothing of this process's environment but the means to start.
fn command(argv: Vec<OsString>) -> ProcessCommand {
    let kept = ["PATH", "LD_LIBRARY_PATH"].into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
    ProcessCommand { argv, cwd: "/".into(), env: kept.collect() }
}

impl Bubblewrap {
    async fn probe(&self) -> Result<(), String> {
        let bait = Bait::new(&self.site.paths.data).map_err(|error| error.to_string())?;
        let options = ["bwrap"].into_iter().chain(ISOLATION).chain(WHOLE_MACHINE).map(Into::into).collect();
        let (link, _bubblewrap) = match timeout(PROBE_TIMEOUT, Link::start(command(options))).await {
            Ok(Ok(started)) => started,
            Ok(Err(error)) => return Err(blocking(move || Ok(sandbox::explain(&error.to_string()))).await?),
            Err(_) => return Err("bwrap did not answer".into()),
        };
        let try_both = async {
            let argv = [vec![sandbox::program()?.into()], sandbox::probe_arguments(bait.file(), bait.port()).into()];
            let running = Running::start_in(&link, &command(argv.concat()), PROBE_OUTPUT).await?;
            let mut running = running.ok_or_else(|| io::Error::other("the sandbox ended at once"))?;
            running.finish(PROBE_TIMEOUT, &CallControl::unwatched(ReadFilter::everything())).await?;
            io::Result::Ok(running.take_output().text.trim().to_owned())
        };
        let printed = try_both.await.map_err(|error| error.to_string());
        bait.judge(printed)
    }

    async fn open(&self, session: &SessionId, layout: Layout, gate: &Arc<Gate>) -> Result<Arc<Instance>, String> {
        self.site.sandboxes.retire(session);
        let lacks_overlays = &self.site.sandboxes.lacks_overlays;
        let mut may_overlay = !lacks_overlays.load(Ordering::Relaxed);
        let mut layout = Some(layout);
        let (view, launch, layout, (link, bubblewrap)) = loop {
            let site = self.site.clone();
            let id = session.clone();
            let planned = layout.take().expect("each try puts it back");
            let prepare = move || match site.jail() {
                Some(jail) => {
                    Ok((View::of_jail(&jail, &planned.mounts, &planned.read_paths)?, Some(jail.launch()?), planned))
                }
                None => Ok((View::of_machine(&site, &id, &planned.mounts, may_overlay)?, None, planned)),
            };
            let (view, launch, planned) = blocking(prepare).await?;
            let program = launch.as_ref().map_or_else(|| vec!["bwrap".into()], |launch| launch.argv.clone());
            let namespaces = ISOLATION.into_iter().chain(planned.has_network.then_some("--share-net")).map(Into::into);
            match Link::start(command([program, namespaces.collect(), view.options.clone()].concat())).await {
                Ok(started) => break (view, launch, planned, started),
                Err(_) if view.layers.is_some() => may_overlay = false,
                Err(error) => return Err(format!("the sandbox did not start: {error}")),
            }
            layout = Some(planned);
        };
        lacks_overlays.fetch_or(!may_overlay, Ordering::Relaxed);

        let jail = self.site.jail();
        let tmp = jail.as_ref().map(|jail| jail.tmp_of(session));
        let meter = launch.map(|launch| launch.started(bubblewrap.pid(), tmp).map(Meter::without_notes)).transpose();
        let listen = (!layout.has_network).then(|| Forwarders::listen(&link, (Ipv4Addr::LOCALHOST, 0).into()));
        let listener = OptionFuture::from(listen).await.transpose().map_err(|error| error.to_string())?;
        let instance = Arc::new(Instance {
            proxy: listener.as_ref().and_then(|listener| Some(listener.local_addr().ok()?.port())),
            meter: meter.map_err(|error| error.to_string())?,
            link: Arc::new(link),
            variables: view.variables,
            forwarders: Default::default(),
            _layers: view.layers,
            layout,
        });
        let proxy = listener.map(|listener| serve_proxy(listener, Arc::clone(gate)));
        let proxy = async {
            OptionFuture::from(proxy).await;
            std::future::pending().await
        };
        let owner = (session, jail.map(|jail| jail.dir));
        self.site.sandboxes.keep(owner, (Arc::clone(&instance), bubblewrap), Arc::clone(gate), proxy);
        Ok(instance)
    }

    /// `None` if the sandbox can no longer be used.
    async fn start_in(
        &self,
        instance: &Instance,
        request: &CommandRequest,
        run: &CallControl,
    ) -> io::Result<Option<Running>> {
        let mut command = request.local.clone();
        if let Some(jail) = self.site.jail() {
            command.env = jail.environment().collect();
            command = command.with_env(request.env.clone());
        }
        if let Some(port) = instance.proxy {
            command = command.with_env(proxy_variables(port, OWN_HOSTS));
            let forwarded = self.ports_to_forward(instance, &request.session, run.terms.policy.as_ref()).await;
            instance.forwarders.lock().await.set(&instance.link, forwarded).await;
        }
        let command = command.with_env(instance.variables.clone()).with_env([TMPDIR]);
        let meter = instance.meter.as_ref().map(|meter| meter.renewed());
        let mut running = Running::start_in(&instance.link, &command, request.limits).await?;
        if let Some(running) = &mut running {
            running.meter = meter;
            running.hidden = instance.layout.mounts.hidden_files();
        }
        Ok(running)
    }

    /// The allowed servers on this machine's loopback, and those still running in the session's earlier sandboxes.
    async fn ports_to_forward(
        &self,
        present: &Instance,
        session: &SessionId,
        policy: Option<&Policy>,
    ) -> HashMap<SocketAddr, Target> {
        let mut wanted = HashMap::new();
        if let Some(policy) = policy.filter(|policy| policy.allowed_hosts().any(|host| host.is_loopback())) {
            let is_allowed = |address: &SocketAddr| {
                let names =
                    [Destination::parse(&address.to_string(), 0), Destination::parse("localhost", address.port())];
                names.iter().flatten().any(|destination| policy.on_host(destination) == HostRuling::Allow)
            };
            let listening = blocking(|| Ok(sandbox::host_ports())).await.unwrap_or_default();
            wanted.extend(listening.into_iter().filter(is_allowed).map(|address| (address, Target::Machine)));
        }
        let all = self.site.sandboxes.of_session(session);
        for earlier in all.iter().filter(|it| !std::ptr::eq(Arc::as_ptr(it), present) && it.proxy.is_some()) {
            let forwarders = earlier.forwarders.lock().await;
            let is_own = |address: &SocketAddr| Some(address.port()) != earlier.proxy && !forwarders.has(address);
            let own = earlier.link.ports().await.unwrap_or_default().into_iter().filter(is_own);
            wanted.extend(own.map(|address| (address, Target::Sandbox(Arc::downgrade(&earlier.link)))));
        }
        wanted
    }
}

impl Backend for Bubblewrap {
    fn advice(&self) -> String {
        let writable = match self.site.jail() {
            Some(_) => "$HOME and /tmp can be written",
            None => "the project and its own /tmp can be written, and .git is read-only",
        };
        let network = if self.site.config.network { "" } else { " Only allowed hosts can be reached." };
        format!(" It runs in a sandbox: only {writable}.{network}")
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(self.site.sandboxes.probes.once("bubblewrap".into(), async || self.probe().await))
    }

    fn confines(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        self.check()
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async {
            let BackendSettings { sandboxes, config, private_hosts, .. } = &self.site;
            self.check().await.map_err(not_run)?;
            let gate = sandboxes.gate(&request.session).unwrap_or_default();
            gate.set_rules(run.terms.policy.clone(), private_hosts);
            let mut present = sandboxes.of_session(&request.session).pop();
            for _ in 0..STARTS_MAX {
                let mounts = Mounts::plan(&self.site, request, run).await.map_err(not_run)?;
                let layout = Layout { mounts, has_network: config.network, read_paths: config.read_paths.clone() };
                let instance = match present.take().filter(|present| present.layout == layout) {
                    Some(present) => present,
                    None => self.open(&request.session, layout, &gate).await.map_err(not_run)?,
                };
                let cannot_start = |error| not_run(format!("cannot start the shell in the sandbox: {error}"));
                if let Some(mut running) = self.start_in(&instance, request, run).await.map_err(cannot_start)? {
                    running.gate = Some(gate);
                    return Ok(Started::Open(running));
                }
            }
            Err(not_run("the sandbox keeps ending before a command can start"))
        })
    }
}
