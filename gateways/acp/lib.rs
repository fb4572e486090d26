//! The Agent Client Protocol on stdio, for editors.
//!
//! The protocol's crate frames requests and responses. Updates, which are nearly all of the traffic, are encoded by
//! each session's actor in the [`dialect`] and go straight to stdout.

mod agent;
mod approval;
mod asks;
mod calls;
mod client;
mod content;
mod dialect;
mod diff;
mod error;
mod files;
mod follow;
mod history;
mod mcp;
mod options;
mod session;
mod stdio;

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{CancelNotification, ClientRequest};
use agent_client_protocol::v1::{ConnectionTo, Responder};
use agent_client_protocol::{Lines, on_receive_notification, on_receive_request};
use futures::future::{FutureExt, LocalBoxFuture, Shared};
use tidecode_actors::Engine;
use tidecode_core::model::ModelKey;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use agent::AcpAgent;
use stdio::StdoutQueue;

/// How long turns have to end in good order once the editor has gone.
const GRACE: Duration = Duration::from_secs(10);
/// How long a slow reader then has for the last lines.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(60);
const FLUSH_AFTER_STOP_TIME_MAX: Duration = Duration::from_secs(1);

type Link = ConnectionTo<agent_client_protocol::Client>;

pub struct AcpOptions {
    /// Opens the engine. It is not polled until a request needs that.
    pub engine: LocalBoxFuture<'static, Result<Engine, String>>,
    /// The model of new sessions.
    pub model: Option<ModelKey>,
    /// Ends the connection, as the end of stdin does.
    pub stop: Shared<LocalBoxFuture<'static, ()>>,
}

enum Incoming {
    Request(Box<(ClientRequest, Responder, Link)>),
    Cancel(CancelNotification),
    End,
}

/// Serves one editor until it goes away, and then ends the turns that it started. Needs a running actix system.
pub async fn serve(AcpOptions { engine, model, stop }: AcpOptions) {
    let (output, written) = StdoutQueue::start();
    let agent = Rc::new(AcpAgent::new(engine, model, output.clone()));
    let (sender, mut incoming) = mpsc::unbounded_channel();
    let (finish, finished) = oneshot::channel();
    let connection = actix::spawn(connect(output.clone(), sender, finished));

    let mut requests = JoinSet::new();
    loop {
        tokio::select! {
            message = incoming.recv() => match message {
                Some(Incoming::Request(request)) => requests.spawn_local(Rc::clone(&agent).answer(*request)),
                Some(Incoming::Cancel(cancel)) => requests.spawn_local(Rc::clone(&agent).cancel(cancel)),
                Some(Incoming::End) | None => break,
            },
            Some(_) = requests.join_next() => continue,
            () = output.broken() => break,
            () = stop.clone() => break,
        };
    }

    agent.end_turns();
    let mut answered = pin!(requests.join_all().fuse());
    let in_time = timeout(GRACE, &mut answered).await.is_ok();
    agent.shutdown().await;
    let flushed = async {
        if !in_time {
            answered.await;
        }
        let _ = finish.send(());
        let _ = connection.await;
        output.close().await;
        let _ = written.await;
    };
    tokio::select! {
        _ = timeout(FLUSH_TIME_MAX, flushed) => {}
        () = stop.then(|()| sleep(FLUSH_AFTER_STOP_TIME_MAX)) => {}
    }
}

/// Passes messages on in the order they came. Responses still go out after stdin's end, until `finished`.
async fn connect(output: StdoutQueue, incoming: mpsc::UnboundedSender<Incoming>, finished: oneshot::Receiver<()>) {
    let requests = incoming.clone();
    let cancels = incoming.clone();
    // Once nobody takes messages, a dropped responder answers with an error.
    let ended = agent_client_protocol::Agent
        .v1()
        .on_receive_request(
            async move |request: ClientRequest, responder, link| {
                let _ = requests.send(Incoming::Request(Box::new((request, responder, link))));
                Ok(())
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |cancel: CancelNotification, _| {
                let _ = cancels.send(Incoming::Cancel(cancel));
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_with(Lines::new(output.into_sink(), stdio::input()), async |link| {
            link.incoming_closed().await;
            let _ = incoming.send(Incoming::End);
            let _ = finished.await;
            Ok(())
        });
    if let Err(error) = ended.await {
        tracing::warn!(%error, "the connection to the editor broke");
    }
}
