//! Makes a store's errors fit for the log, and for every user of the daemon.

use std::collections::BTreeMap;

/// In `object_store`'s errors, the server's own words follow these. They may quote the request.
const STATUS: &str = "Server returned non-2xx status code: ";
const RESPONSE: &str = "Server returned error response";
/// The length of a key or a hash, which tells what another user builds.
const DIGEST: usize = 64;

#[derive(Default)]
pub struct Redactor(Vec<String>);

impl Redactor {
    pub fn new(variables: &BTreeMap<String, String>) -> Self {
        let is_secret = |name: &str| {
            ["KEY", "SECRET", "TOKEN", "PASSWORD"].iter().any(|word| name.contains(word))
                && !name.ends_with("_FILE")
        };
        let secrets = variables.iter().filter(|(name, value)| is_secret(name) && value.len() > 3);
        Self(secrets.map(|(_, value)| value.clone()).collect())
    }

    pub fn describe(&self, error: &dyn std::error::Error) -> String {
        let mut text = error.to_string();
        let causes = std::iter::successors(Some(error), |error| error.source());
        if let Some(root) = causes.last().map(ToString::to_string).filter(|it| !text.contains(it)) {
            text = format!("{root} ({text})");
        }
        self.redact(&text)
    }

    fn redact(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let status = text.find(STATUS).map(|start| start + STATUS.len() + 3);
        let end = status.into_iter().chain(text.find(RESPONSE).map(|it| it + RESPONSE.len())).min();
        let (ours, theirs) = text.split_at(text.floor_char_boundary(end.unwrap_or(usize::MAX)));
        let ours: String = ours.split_inclusive(' ').map(without_url_secrets).collect();
        let words = ours.split_inclusive(|c: char| !c.is_ascii_hexdigit());
        let mut text: String = words.map(|word| word.get(DIGEST..).unwrap_or(word)).collect();
        let code = theirs.split_once("<Code>").and_then(|it| it.1.split_once("</Code>"));
        if let Some((code, _)) =
            code.filter(|it| it.0.len() < 40 && it.0.bytes().all(|b| b.is_ascii_alphabetic()))
        {
            text += &format!(" ({code})");
        }
        text
    }
}

/// A URL's query can hold a signature, and what comes before its host a password.
fn without_url_secrets(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let place = rest.split('?').next().unwrap_or_default().trim_end();
    let place = place.rsplit('@').next().unwrap_or_default();
    format!("{scheme}://{place}{}", &word[word.trim_end().len()..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_status_and_its_code_remain_of_an_answer() {
        let redactor = Redactor::new(&[("AWS_SESSION_TOKEN".into(), "hunter2".into())].into());
        let denied =
            format!("GET - {STATUS}403 Forbidden: <Code>ExpiredToken</Code><Token>t0k3n</Token>");
        for (text, expected) in [
            (denied, format!("GET - {STATUS}403 (ExpiredToken)")),
            (format!("{STATUS}400 Bad Request: <Code>t0k3n</Code>"), format!("{STATUS}400")),
            (format!("{RESPONSE}: t0k3n"), RESPONSE.into()),
            ("PUT https://me:pw@host/a?sig=t0k3n in 1s".into(), "PUT https://host/a in 1s".into()),
            ("invalid date 'hunter2'".into(), "invalid date '***'".into()),
            (format!("v1/ab/{}.records", "ab".repeat(32)), "v1/ab/.records".into()),
        ] {
            assert_eq!(redactor.redact(&text), expected);
        }
    }
}
