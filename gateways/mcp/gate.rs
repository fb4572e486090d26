//! Refuses tool requests until the handshake is complete.
//!
//! This sits in the transport because only there are messages seen in the order in which they were sent.

use futures::future::BoxFuture;
use rmcp::model::{ClientJsonRpcMessage, ClientNotification, ClientRequest, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};

pub struct HandshakeGate<T: Transport<RoleServer>> {
    inner: T,
    greeted: bool,
    open: bool,
    /// Kept here, since `receive` may be dropped at any await.
    refusal: Option<BoxFuture<'static, Result<(), T::Error>>>,
}

impl<T: Transport<RoleServer>> HandshakeGate<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, greeted: false, open: false, refusal: None }
    }
}

impl<T: Transport<RoleServer>> Transport<RoleServer> for HandshakeGate<T> {
    type Error = T::Error;

    fn send(&mut self, item: ServerJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        self.inner.send(item)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusal) = &mut self.refusal {
                let sent = refusal.await;
                self.refusal = None;
                sent.ok()?;
            }
            let message = self.inner.receive().await?;
            match &message {
                ClientJsonRpcMessage::Notification(note) => {
                    let initialized = matches!(note.notification, ClientNotification::InitializedNotification(_));
                    self.open |= self.greeted && initialized;
                }
                ClientJsonRpcMessage::Request(request) => match request.request {
                    ClientRequest::InitializeRequest(_) => self.greeted = true,
                    ClientRequest::ListToolsRequest(_) | ClientRequest::CallToolRequest(_) if !self.open => {
                        let error =
                            ErrorData::invalid_request("send initialize and notifications/initialized first", None);
                        let refusal = ServerJsonRpcMessage::error(error, Some(request.id.clone()));
                        self.refusal = Some(Box::pin(self.inner.send(refusal)));
                        continue;
                    }
                    _ => {}
                },
                _ => {}
            }
            return Some(message);
        }
    }

    async fn close(&mut self) -> Result<(), T::Error> {
        self.inner.close().await
    }
}
