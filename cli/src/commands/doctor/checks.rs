//! What `doctor` has found so far.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// A backend that this machine does not have.
    Absent,
    Warning,
    Error,
}

#[derive(Serialize)]
pub struct Check {
    pub status: Status,
    pub topic: String,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
pub struct Checks(pub Vec<Check>);

impl Checks {
    pub fn add(&mut self, status: Status, topic: &str, detail: impl Display, remedy: Option<&str>) {
        // The alternate form gives an error's causes too.
        let (topic, detail) = (topic.to_owned(), format!("{detail:#}"));
        self.0.push(Check { status, topic, detail, remedy: remedy.map(str::to_owned) });
    }

    pub fn ok(&mut self, topic: &str, detail: impl Display) {
        self.add(Status::Ok, topic, detail, None);
    }

    pub fn warning(&mut self, topic: &str, detail: impl Display, remedy: &str) {
        self.add(Status::Warning, topic, detail, Some(remedy));
    }

    pub fn error(&mut self, topic: &str, detail: impl Display, remedy: &str) {
        self.add(Status::Error, topic, detail, Some(remedy));
    }
}
