//! The bills of earlier runs, in a JSON file.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tidecode_loadtest::bill::{Bill, Plan, Shape};

use crate::peers::Kind;

pub struct Saved {
    file: Option<PathBuf>,
    bills: BTreeMap<String, Bill>,
}

/// It holds a hash of the plan, so that a bill is never shown beside one for other actions.
pub fn key(shape: &Shape, plan: &Plan, agent: Kind) -> String {
    let mut hasher = DefaultHasher::new();
    plan.hash(&mut hasher);
    format!("{} {} {:016x}", shape.name, agent.name(), hasher.finish())
}

impl Saved {
    pub fn open(file: Option<PathBuf>) -> Result<Self> {
        let mut bills = BTreeMap::new();
        if let Some(file) = file.as_ref().filter(|file| file.exists()) {
            let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            bills = serde_json::from_slice(&text).with_context(|| format!("{} holds no bills", file.display()))?;
        }
        Ok(Self { file, bills })
    }

    pub fn get(&self, key: &str) -> Option<Bill> {
        self.bills.get(key).cloned()
    }

    /// A run that failed has no bill, and removes the one before it.
    pub fn set(&mut self, key: String, bill: Option<&Bill>) -> Result<()> {
        match bill {
            Some(bill) => self.bills.insert(key, bill.clone()),
            None => self.bills.remove(&key),
        };
        let Some(file) = &self.file else { return Ok(()) };
        fs::write(file, serde_json::to_string_pretty(&self.bills)?)
            .with_context(|| format!("cannot write {}", file.display()))
    }
}
