//! What a driver is told of an approval beyond its protocol's own fields.

use std::path::Path;

use serde::Serialize;
use tidecode_core::permission::{Approval, ApprovalChoice, OtherCall};

#[derive(Serialize)]
pub struct Offers {
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    choices: Vec<ApprovalChoice>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    others: Vec<OtherCall>,
}

impl Offers {
    pub fn of(approval: &Approval, directory: &Path) -> Self {
        Self { note: approval.note.clone(), choices: approval.choices(directory), others: approval.others.clone() }
    }
}
