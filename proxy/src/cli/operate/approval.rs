//! `rowgate approval`.

use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::operator::Client;
use crate::operator::api::approvals::Shown;
use crate::state::Approval;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the requests that are waiting
    List {
        /// Also those decided in the last week
        #[arg(long)]
        all: bool,
    },
    /// Show a request with its statement and values
    Show { id: String },
    /// Let the same caller run the same statement once
    Approve { id: String },
    /// Refuse a request, or take back a yes that is not used yet
    Deny { id: String },
}

impl Command {
    pub async fn run(self, client: &Client, json: bool) -> Result<ExitCode> {
        let path = |id: &str, action: &str| format!("/v1/approvals/{}{action}", print::segment(id));
        let decided = |it: &Approval| format!("{} is {} until {}", it.id, it.status.name(), it.expires_at);
        match self {
            Self::List { all } => {
                let approvals: Vec<Approval> = client.get(&format!("/v1/approvals?all={all}")).await?;
                print::reply(json, &approvals, |approvals| table(approvals))
            }
            Self::Show { id } => print::reply(json, &client.get(&path(&id, "")).await?, describe),
            Self::Approve { id } => {
                print::reply(json, &client.post(&path(&id, "/approve"), &()).await?, decided)
            }
            Self::Deny { id } => print::reply(json, &client.post(&path(&id, "/deny"), &()).await?, decided),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

const LABELS: [&str; 7] = ["ID", "STATUS", "AGENT", "END USER", "SOURCE", "TABLES", "EXPIRES"];

fn cells(approval: &Approval) -> [String; 7] {
    let Approval { id, subject, source, relations, status, expires_at, .. } = approval.clone();
    let end_user = subject.end_user.unwrap_or("-".into());
    [id, status.name().into(), subject.agent, end_user, source, relations.join(", "), expires_at]
}

fn table(approvals: &[Approval]) -> String {
    if approvals.is_empty() {
        "no requests".into()
    } else {
        print::table(LABELS, approvals.iter().map(cells))
    }
}

fn describe(Shown { approval, statement }: &Shown) -> String {
    let labels = LABELS.map(str::to_lowercase);
    let decided = ("decided by", approval.decided_by.clone().unwrap_or_default());
    let head = print::fields(labels.iter().map(String::as_str).zip(cells(approval)).chain([decided]));
    let Some(statement) = statement else { return head + "\n\nThe statement is no longer kept." };
    let values = statement.parameters.iter().zip(1..).map(|(value, number): (_, u32)| {
        format!("  ${number} = {}", value.as_deref().map_or("NULL".into(), rowgate_policy::sql::literal))
    });
    let settings = statement.settings.iter().map(|(name, value)| format!("  {name} = {value}"));
    let lines = values.chain(settings).map(|line| format!("\n{}", print::plain(&line)));
    format!("{head}\n\n{}\n{}", print::block(&statement.sql), lines.collect::<String>()).trim_end().into()
}
