//! What the proxy would do with a caller's SQL, for `rowgate explain` and the console. Nothing is run.

mod caller;

use rowgate_policy::{AppliedRule, Refusal, Statement, split};
use serde::Serialize;

pub use caller::{Caller, Claimed};

#[derive(Default, Serialize)]
pub struct Explanation {
    pub statement: String,
    pub verdict: &'static str,
    pub code: Option<&'static str>,
    pub sqlstate: Option<&'static str>,
    pub message: Option<String>,
    pub strike: bool,
    pub relations: Vec<String>,
    pub rules: Vec<Cited>,
    pub sql: Option<String>,
    /// Literals and identity that are sent as parameters, by their numbers.
    pub lifted: Vec<(usize, String)>,
}

#[derive(Serialize)]
pub struct Cited {
    #[serde(flatten)]
    pub applied: AppliedRule,
    pub file: String,
    pub text: String,
}

/// One explanation for each statement.
pub fn explanations(caller: &Caller, sql: &str) -> Vec<Explanation> {
    match split(sql) {
        Ok(pieces) => pieces.iter().map(|piece| explain(caller, piece.text, caller.decide(piece))).collect(),
        Err(refusal) => vec![explain(caller, sql, Err(refusal))],
    }
}

fn explain(caller: &Caller, text: &str, decision: Result<Statement, Refusal>) -> Explanation {
    let mut explanation =
        Explanation { statement: text.trim().into(), verdict: "allowed", ..Explanation::default() };
    let refusal = match decision {
        Err(refusal) => Some(refusal),
        Ok(Statement::Command(_)) => None,
        Ok(Statement::Call(call)) => {
            let (approved, document) = (&call.approved, &caller.guard.policy.document);
            let cite = |applied: &AppliedRule| {
                let line = applied.line.checked_sub(1).and_then(|index| document.text.lines().nth(index));
                let text = line.unwrap_or_default().trim().into();
                Cited { applied: applied.clone(), file: document.file.to_string(), text }
            };
            explanation.rules = approved.rules.iter().map(cite).collect();
            explanation.rules.sort_by_key(|cited| cited.applied.line);
            explanation.relations.clone_from(&approved.relations);
            explanation.sql = Some(approved.sql.trim().into());
            explanation.lifted = (approved.client_parameters + 1..)
                .zip(call.values(&caller.principal()).iter().map(ToString::to_string))
                .collect();
            if approved.needs_approval {
                explanation.verdict = "needs approval";
            }
            approved.require(&caller.principal()).err()
        }
    };
    let Some(refusal) = refusal else { return explanation };
    Explanation {
        verdict: "refused",
        code: Some(refusal.code.name),
        sqlstate: Some(refusal.code.sqlstate),
        message: Some(refusal.to_string()),
        strike: refusal.offence.is_some(),
        ..explanation
    }
}
