//! `provider test`.

use std::process::ExitCode;

use anyhow::Result;
use tidecode_api::setup::ProviderTestRequest;
use tidecode_client::escape;
use tidecode_core::model::ModelKey;
use tidecode_core::provider_test::{ProviderCheck, ProviderCheckName, ProviderCheckResult, ProviderTestReport};

use super::output::{OutputArgs, columns};
use super::{Global, connect, waiting};

/// Exits with 1 if a check failed.
pub async fn run(global: &Global, output: OutputArgs, key: ModelKey) -> Result<ExitCode> {
    let path = format!("/setup/providers/{}/test", escape(&key.provider));
    let request = ProviderTestRequest { model: Some(key.model).filter(|model| !model.is_empty()) };
    let client = connect(global).await?;
    let report: ProviderTestReport = waiting("testing the provider", client.post(&path, &request)).await?;
    output.print(&report, || {
        format!("{}\n{}{}", report.model, columns(report.checks.iter().map(cells)), total(&report))
    })?;
    let has_failed = report.checks.iter().any(|check| check.result == ProviderCheckResult::Failed);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn cells(check: &ProviderCheck) -> [&str; 3] {
    let name = match check.name {
        ProviderCheckName::ToolCall => "tool call",
        ProviderCheckName::ToolResult => "tool result",
        ProviderCheckName::SecondPrompt => "second prompt",
        ProviderCheckName::Reasoning => "reasoning",
        ProviderCheckName::Cache => "cache",
        ProviderCheckName::Image => "image",
    };
    let result = match check.result {
        ProviderCheckResult::Passed => "passed",
        ProviderCheckResult::Failed => "FAILED",
        ProviderCheckResult::NotSeen => "not seen",
        ProviderCheckResult::Skipped => "skipped",
    };
    [name, result, &check.detail]
}

fn total(report: &ProviderTestReport) -> String {
    let plural = if report.requests == 1 { "" } else { "s" };
    let cost = report.cost.map_or("no known price".to_owned(), |cost| format!("${cost:.4}"));
    format!("{} request{plural}, {} tokens, {cost}", report.requests, report.usage.total_tokens())
}
