//! What a finder makes of one candidate: a finding, a lead, or the reason why it is neither.

use std::fmt::Debug;

use crate::model::findings::{Certainty, Finding, FindingKind, Lead, Rejection};

/// Why a finder passed over a candidate. Each finder declares its own with `reasons!`.
pub trait Reason: Debug {
    fn message(&self) -> &'static str;
}

/// Declares a finder's enum of reasons, each with the sentence that `--why-not` prints.
macro_rules! reasons {
    ($(#[$doc:meta])* $visibility:vis enum $name:ident { $($variant:ident => $message:expr),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        $visibility enum $name { $($variant),* }

        impl $crate::analyze::verdict::Reason for $name {
            fn message(&self) -> &'static str {
                match self { $(Self::$variant => $message),* }
            }
        }
    };
}
pub(super) use reasons;

/// For a finder whose candidates may come out either way. Most return `Result<Finding, Rejected>` instead.
#[derive(Debug)]
pub enum Conclusion {
    Finding(Finding),
    Lead(Lead),
}

#[cfg(test)]
impl Conclusion {
    pub fn into_finding(self) -> Finding {
        match self {
            Self::Finding(finding) => finding,
            Self::Lead(lead) => panic!("only a lead: {}", lead.message),
        }
    }
}

impl Finding {
    /// Whether it says what brought the bad state about, so that no further run is needed.
    pub(super) fn names_cause(&self) -> bool {
        match self.kind {
            FindingKind::FailedCall => true,
            // Where several blocks have lain at an address, the only evidence may be the use.
            FindingKind::UseAfterFree if !self.evidence.iter().any(|clue| clue.role.is_release()) => false,
            kind => self.certainty == Certainty::Certain && !kind.is_symptom(),
        }
    }
}

impl Lead {
    /// What would be a finding, were it not for `doubt`, which is a sentence on how an innocent program can look the same.
    pub(super) fn with_doubt(Finding { kind, title, message, evidence, .. }: Finding, doubt: &str) -> Self {
        Self { kind, title, message: format!("{message} {doubt}"), evidence }
    }
}

/// Everything that the finders concluded.
#[derive(Default)]
pub struct Verdicts {
    pub findings: Vec<Finding>,
    pub leads: Vec<Lead>,
    pub rejections: Vec<Rejection>,
}

/// What a finder may return: a finding, a lead, a `Result` of one with a `Reason`, or a list of those.
pub trait Verdict {
    fn add_to(self, verdicts: &mut Verdicts, finder: &'static str);
}

impl Verdict for Finding {
    fn add_to(self, verdicts: &mut Verdicts, _: &'static str) {
        verdicts.findings.push(self);
    }
}

impl Verdict for Lead {
    fn add_to(self, verdicts: &mut Verdicts, _: &'static str) {
        verdicts.leads.push(self);
    }
}

impl Verdict for Conclusion {
    fn add_to(self, verdicts: &mut Verdicts, finder: &'static str) {
        match self {
            Self::Finding(finding) => finding.add_to(verdicts, finder),
            Self::Lead(lead) => lead.add_to(verdicts, finder),
        }
    }
}

impl<V: Verdict, R: Reason> Verdict for Result<V, R> {
    fn add_to(self, verdicts: &mut Verdicts, finder: &'static str) {
        let reason = match self {
            Ok(verdict) => return verdict.add_to(verdicts, finder),
            Err(reason) => reason,
        };
        let rejection = Rejection { finder, reason: format!("{reason:?}"), message: reason.message() };
        if !verdicts.rejections.contains(&rejection) {
            verdicts.rejections.push(rejection);
        }
    }
}

impl<V: Verdict> Verdict for Vec<V> {
    fn add_to(self, verdicts: &mut Verdicts, finder: &'static str) {
        self.into_iter().for_each(|verdict| verdict.add_to(verdicts, finder));
    }
}
