//! Runs one turn in the current directory, with tools of its own.
//!
//! `cargo run -p tidecode-engine --example embed -- "Order two boxes of chalk"`

use std::error::Error;
use std::time::Duration;

use futures::TryStreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_engine::{
    Answer, Deltas, Engine, Event, FunctionTool, NewSession, Paths, Records, Refuser, Scope, Settings, Subject,
    text_prompt,
};

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// What to order.
    item: String,
    quantity: u32,
}

async fn order(Order { item, quantity }: Order) -> Result<String, String> {
    if quantity == 0 {
        return Err("Order at least one.".into());
    }
    println!("[ordered {quantity} of {item}]");
    Ok(format!("{quantity} of {item} will come tomorrow."))
}

#[derive(Deserialize, JsonSchema)]
struct Delivery {
    number: u64,
}

async fn track(Delivery { number }: Delivery) -> Result<String, String> {
    Ok(format!("Delivery {number} has left the depot."))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let text = std::env::args().nth(1).ok_or("give a prompt")?;
    let engine = Engine::builder(Paths::from_env()?)
        .tool(FunctionTool::new("order", "Order office supplies.", order))
        .tool(FunctionTool::new("track", "Say where a delivery is.", track).read_only())
        .start()
        .await?;
    let result = run_turn(&engine, text).await;
    engine.shutdown(Duration::ZERO).await;
    result
}

async fn run_turn(engine: &Engine, text: String) -> Result<(), Box<dyn Error>> {
    let new = NewSession { directory: std::env::current_dir()?, parent: None, settings: Settings::default() };
    let session = engine.create_session(new).await?.id;
    let before = engine.prompt(&session, text_prompt(text)).await?;

    let mut batches = engine.watch::<Records>(&session, Some(before), Deltas::Apart).await?;
    while let Some(batch) = batches.try_next().await? {
        for record in batch.output() {
            if let Some(ask) = record.event.ask() {
                let is_ours = matches!(&ask.subject, Subject::Approval(approval) if approval.tool == "order");
                let answer = if is_ours {
                    Answer::Approve { scope: Scope::Once }
                } else {
                    Answer::Reject { reason: None, by: Refuser::Driver }
                };
                engine.answer(&ask.id, answer).await?;
            }
            match &record.event {
                Event::TextDelta { text } => print!("{text}"),
                Event::TurnFailed { failure, .. } => return Err(failure.message.clone().into()),
                event if event.ends_turn() => return Ok(()),
                _ => {}
            }
        }
    }
    Err("the watch ended before the turn".into())
}
