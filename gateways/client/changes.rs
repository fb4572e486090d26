//! Notifications that a list of sessions is out of date.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;

use crate::{Client, Error};

#[derive(Deserialize)]
struct EventType<'a> {
    r#type: &'a str,
}

impl Client {
    /// An item on connecting, and whenever a session of the directory starts, stops, asks or is changed.
    /// It does not reconnect.
    pub fn changes(&self) -> BoxStream<'static, Result<(), Error>> {
        let client = self.clone();
        let events = async move {
            let events = client.events("/event").await?;
            Ok::<_, Error>(events.map_err(move |error| Error::unreachable(client.base_url(), error)))
        };
        let change = async |frame: sse_stream::Sse| {
            let data = frame.data.unwrap_or_default();
            let is_message = serde_json::from_str::<EventType>(&data)?.r#type.starts_with("message.");
            Ok(if is_message { None } else { Some(()) })
        };
        stream::once(events).try_flatten().try_filter_map(change).boxed()
    }
}
