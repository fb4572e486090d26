//! Agreeing on a revision of the protocol.
//!
//! Most servers take `initialize`, and some old ones stay silent on anything else. So that goes first, and
//! `server/discover` of revision 2026-07-28 only follows a refusal.

use std::borrow::Cow;
use std::time::Duration;

use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ProtocolVersion, ServerJsonRpcMessage};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService};
use rmcp::transport::Transport;
use rmcp::{RoleClient, ServiceExt};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::inbound::McpClient;

/// How long discovery is waited for after a refusal that was not about the revision.
const DISCOVERY_WAIT: Duration = Duration::from_secs(5);

/// `renew` gives the transport for the second attempt, from that of the first.
pub async fn handshake<T: Transport<RoleClient> + 'static>(
    client: McpClient,
    transport: T,
    renew: impl FnOnce(T) -> T,
) -> Result<RunningService<RoleClient, McpClient>, ClientInitializeError> {
    let (owner, returned) = oneshot::channel();
    let refusal = match client.clone().serve(Lent(Some((transport, owner)))).await {
        Err(ClientInitializeError::JsonRpcError(refusal)) => refusal,
        settled => return settled,
    };
    let Ok(transport) = returned.await else { return Err(ClientInitializeError::JsonRpcError(refusal)) };
    let lifecycle = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let discovery = client.serve_with_lifecycle(renew(transport), lifecycle);
    if refusal.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION {
        return discovery.await;
    }
    match timeout(DISCOVERY_WAIT, discovery).await {
        Ok(Ok(service)) => Ok(service),
        _ => Err(ClientInitializeError::JsonRpcError(refusal)),
    }
}

/// rmcp drops the transport of a failed handshake. This hands it back, so that a program need not start twice.
struct Lent<T>(Option<(T, oneshot::Sender<T>)>);

impl<T> Lent<T> {
    fn transport(&mut self) -> &mut T {
        &mut self.0.as_mut().expect("it is taken only on drop").0
    }
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        if let Some((transport, owner)) = self.0.take() {
            let _ = owner.send(transport);
        }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for Lent<T> {
    type Error = T::Error;

    fn name() -> Cow<'static, str> {
        T::name()
    }

    fn send(&mut self, item: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.transport().send(item)
    }

    fn receive(&mut self) -> impl Future<Output = Option<ServerJsonRpcMessage>> + Send {
        self.transport().receive()
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.transport().close()
    }
}
