//! Ports of a sandbox's loopback that lead to a server outside it.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tidecode_sys::sandbox::Link;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::proxy::{accept_each, relay};

const BACKLOG: u32 = 128;

/// In whose network the server listens.
#[derive(Clone)]
pub enum Target {
    Machine,
    Sandbox(Weak<Link>),
}

/// Dropping it closes the ports.
#[derive(Default)]
pub struct Forwarders(HashMap<SocketAddr, JoinHandle<()>>);

impl Forwarders {
    /// Makes just these addresses of the sandbox lead to the same address of their target.
    pub async fn set(&mut self, sandbox: &Link, wanted: HashMap<SocketAddr, Target>) {
        for (_, task) in self.0.extract_if(|address, _| !wanted.contains_key(address)).collect::<Vec<_>>() {
            task.abort();
            // The next command may want the port.
            let _ = task.await;
        }
        for (address, target) in wanted {
            if self.0.contains_key(&address) {
                continue;
            }
            // If the port is taken, a server of the sandbox's own answers there.
            if let Ok(listener) = Self::listen(sandbox, address).await {
                let serve = move |client| forward(client, address, target.clone());
                self.0.insert(address, tokio::spawn(accept_each(listener, serve)));
            }
        }
    }

    pub fn has(&self, address: &SocketAddr) -> bool {
        self.0.contains_key(address)
    }

    pub async fn listen(sandbox: &Link, address: SocketAddr) -> io::Result<tokio::net::TcpListener> {
        let socket = sandbox.socket(address).await?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    }
}

impl Drop for Forwarders {
    fn drop(&mut self) {
        for task in self.0.values() {
            task.abort();
        }
    }
}

async fn forward(client: TcpStream, address: SocketAddr, target: Target) -> io::Result<()> {
    let server = match target {
        Target::Machine => TcpStream::connect(address).await?,
        Target::Sandbox(link) => {
            let link: Arc<Link> = link.upgrade().ok_or(io::ErrorKind::ConnectionRefused)?;
            link.socket(address).await?.connect(address).await?
        }
    };
    relay(client, server).await
}
