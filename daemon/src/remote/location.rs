//! The URL of a remote store.

use std::{fmt, str::FromStr};

use url::Url;

#[derive(Clone, Debug)]
pub struct Location(pub(super) Url);

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let usable = |url: &Url| match url.scheme() {
            "s3" | "gs" | "az" => url.host_str().is_some_and(is_plain) && url.port().is_none(),
            "file" => !url.has_host() && text.contains(":/"),
            _ => false,
        };
        let url = Url::parse(text.trim()).ok().filter(usable).ok_or(
            "a remote is s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or \
             file:///PATH",
        )?;
        if url.authority().contains('@') || url.query().or(url.fragment()).is_some() {
            return Err(
                "a remote has no \"@\", \"?\" or \"#\"; credentials and the endpoint come \
                        from variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL",
            );
        }
        Ok(Self(url))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether `name` can be part of a host's name.
pub(super) fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_of_the_four_kinds_without_secrets_are_taken() {
        for good in ["s3://b", " s3://b/a/b/ ", "gs://b/p", "az://c/p", "file:///a b/c"] {
            assert!(good.parse::<Location>().is_ok(), "{good}");
        }
        let wrong = ["/a", "file://a/b", "file:a", "s3:///p", "s3://host:9000/b", "https://h/b"];
        for bad in wrong.into_iter().chain(["s3://id:secret@b", "s3://b?secret", "file:///a#b"]) {
            assert!(!bad.parse::<Location>().unwrap_err().contains("secret"), "{bad}");
        }
    }
}
