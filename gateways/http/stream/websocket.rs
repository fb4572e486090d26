//! Events as the text messages of a WebSocket. The client only listens.

use std::future::ready;

use actix_http::ws::{CloseCode, OpCode, Parser, handshake};
use actix_web::body::{BodyStream, BoxBody};
use actix_web::http::header;
use actix_web::{HttpRequest, web};
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream};

use super::{EventStream, Messages, with_heartbeat};
use crate::api::ApiError;
use crate::guard::header_items;

const PROTOCOL: &str = "tidebreak-v1";

/// A client has nothing to send but pings and its goodbye.
const INCOMING_BYTES_MAX: usize = 64 << 10;

enum Outgoing {
    Send(Bytes),
    Close(CloseCode),
}

impl EventStream {
    pub fn websocket(
        request: &HttpRequest,
        incoming: web::Payload,
        batches: impl Stream<Item = Messages> + Unpin + 'static,
    ) -> Result<Self, ApiError> {
        let mut response = handshake(request.head()).map_err(ApiError::bad_request)?;
        if header_items(request, header::SEC_WEBSOCKET_PROTOCOL, ',').any(|name| name == PROTOCOL) {
            response.insert_header((header::SEC_WEBSOCKET_PROTOCOL, PROTOCOL));
        }
        let texts =
            batches.map(|batch| Outgoing::Send(messages(OpCode::Text, batch.iter().map(|it| it.json.as_bytes()))));
        // The reader was too slow, or the session is gone. It finds out which when it connects again.
        let texts = texts.chain(stream::once(ready(Outgoing::Close(CloseCode::Again))));
        let outgoing = stream::unfold(Some(stream::select(texts, Box::pin(replies(incoming)))), async |outgoing| {
            let mut outgoing = outgoing?;
            match outgoing.next().await? {
                Outgoing::Send(bytes) => Some((bytes, Some(outgoing))),
                Outgoing::Close(code) => Some((goodbye(code), None)),
            }
        });
        let body = BodyStream::new(with_heartbeat(Box::pin(outgoing), messages(OpCode::Ping, [&[][..]])));
        Ok(Self(response.message_body(BoxBody::new(body)).map_err(ApiError::internal)?.into()))
    }
}

fn goodbye(code: CloseCode) -> Bytes {
    messages(OpCode::Close, [&u16::from(code).to_be_bytes()[..]])
}

/// The last frame for a client whose token is no longer valid.
pub fn revoked_goodbye() -> Bytes {
    goodbye(CloseCode::Policy)
}

fn replies(incoming: web::Payload) -> impl Stream<Item = Outgoing> {
    stream::unfold((incoming, BytesMut::new()), async |(mut incoming, mut buffer)| {
        let reply = loop {
            match Parser::parse(&mut buffer, true, INCOMING_BYTES_MAX) {
                Ok(Some((_, OpCode::Ping, payload))) => {
                    break Outgoing::Send(messages(OpCode::Pong, [payload.as_deref().unwrap_or_default()]));
                }
                Ok(Some((_, OpCode::Close, _))) => break Outgoing::Close(CloseCode::Normal),
                Ok(Some(_)) => {}
                Ok(None) => match incoming.next().await {
                    Some(Ok(bytes)) => buffer.extend_from_slice(&bytes),
                    Some(Err(_)) | None => break Outgoing::Close(CloseCode::Away),
                },
                Err(_) => break Outgoing::Close(CloseCode::Protocol),
            }
        };
        Some((reply, (incoming, buffer)))
    })
}

fn messages<'a>(kind: OpCode, payloads: impl IntoIterator<Item = &'a [u8]>) -> Bytes {
    let mut out = BytesMut::new();
    for payload in payloads {
        Parser::write_message(&mut out, payload, kind, true, false);
    }
    out.freeze()
}
