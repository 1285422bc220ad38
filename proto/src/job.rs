//! A job's own settings for sharing, from its variables.

use std::{collections::BTreeMap, env, fmt::Display, path};

use crate::{
    Digest, Hasher,
    seal::{SigningKey, TrustedKeys},
    v1::{JobSettings, Problem, RemoteSettings},
};

const REMOTE: &str = "JITCACHE_REMOTE";
const READ_ONLY: &str = "JITCACHE_REMOTE_READ_ONLY";
const PATIENCE: &str = "JITCACHE_REMOTE_PATIENCE";
const REFRESH: &str = "JITCACHE_REMOTE_REFRESH";
const SIGNING_KEY: &str = "JITCACHE_SIGNING_KEY_FILE";
const TRUSTED_KEYS: &str = "JITCACHE_TRUSTED_KEYS_FILE";

pub const VARIABLES: [&str; 6] = [REMOTE, READ_ONLY, PATIENCE, REFRESH, SIGNING_KEY, TRUSTED_KEYS];

/// What the names of each cloud's own variables start with.
const CLOUDS: [(&str, &[&str]); 3] = [
    ("s3:", &["AWS_"]),
    ("gs:", &["GOOGLE_", "SERVICE_ACCOUNT", "CLOUDSDK_CONFIG"]),
    ("az:", &["AZURE_", "IDENTITY_ENDPOINT"]),
];
/// In capitals or not, these count for every cloud.
const COMMON: [&str; 7] =
    ["HOME", "PATH", "SSL_CERT_FILE", "HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
/// Besides those that end in `_FILE`, these hold a path.
const PATHS: [&str; 4] = [
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "SERVICE_ACCOUNT",
];
/// These name the server that holds a bucket.
pub const ENDPOINTS: [&str; 6] = [
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT",
    "AZURE_STORAGE_ENDPOINT",
    "AZURE_ENDPOINT",
    "GOOGLE_BASE_URL",
];
/// These too decide which store a URL means.
const ACCOUNTS: [&str; 4] = [
    "AWS_PROFILE",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_USE_EMULATOR",
    "AZURE_USE_FABRIC_ENDPOINT",
];

/// It has no `Debug`, since it holds secrets.
#[derive(Clone, Default)]
pub struct Job {
    pub settings: JobSettings,
    pub remote: Option<RemoteSettings>,
    /// The variables that could not be used.
    pub problems: Vec<Problem>,
}

impl Job {
    pub fn from_env() -> Self {
        if VARIABLES.iter().all(|name| env::var_os(name).is_none()) {
            return Self::default();
        }
        Self::from_variables(environment())
    }

    pub fn from_variables(all: impl IntoIterator<Item = (String, String)>) -> Self {
        let (all, mut job) = (trimmed(all), Self::default());
        let mut millis = |name| {
            let time = all.get(name).map(|text| humantime::parse_duration(text));
            let millis = time.map(|time| time.map_or(0, |time| time.as_millis() as u64));
            if millis == Some(0) {
                let cause = format!("{name} is not a time such as 90s, so the default is used");
                job.problems.push(Problem { cause, remedy: "correct it or unset it".into() });
            }
            millis.unwrap_or(0)
        };
        (job.settings.patience_millis, job.settings.refresh_millis) =
            (millis(PATIENCE), millis(REFRESH));
        job.settings.remote_read_only = all.get(READ_ONLY).is_some_and(|text| is_on(text));

        let trusted = all.get(TRUSTED_KEYS).map(|path| TrustedKeys::read(path.as_ref()));
        job.settings.trusted_keys = job.key(TRUSTED_KEYS, trusted).unwrap_or_default().to_bytes();
        let signing = all.get(SIGNING_KEY).map(|path| SigningKey::read(path.as_ref()));
        let signing = job.key(SIGNING_KEY, signing);
        job.settings.signer = signing.as_ref().map(SigningKey::public).unwrap_or_default();
        if let Some(url) = all.get(REMOTE) {
            let mut remote = RemoteSettings::new(url, all.clone());
            remote.signing_key = signing.map(|key| key.to_bytes()).unwrap_or_default();
            job.settings.remote_address = remote.address().to_bytes();
            job.remote = Some(remote);
        }
        job
    }

    /// Whether any daemon would follow it without a word.
    pub fn is_default(&self) -> bool {
        self.settings == JobSettings::default() && self.problems.is_empty()
    }

    fn key<T>(&mut self, name: &str, read: Option<Result<T, impl Display>>) -> Option<T> {
        let unusable = |error| {
            self.settings.local_only = true;
            self.problems.push(local_only(format_args!("{name}: {error}")));
        };
        read?.map_err(unusable).ok()
    }
}

/// The problem of a job that gets no remote store because of `cause`.
pub fn local_only(cause: impl Display) -> Problem {
    let remedy = "until that is corrected, builds are cached on this machine alone".into();
    Problem { cause: cause.to_string(), remedy }
}

/// Whether the value of a switch turns it on.
pub fn is_on(text: &str) -> bool {
    !["0", "false", "no", "off"].contains(&&*text.to_lowercase())
}

/// This process's variables.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    env::vars_os().map(move |(name, value)| (text(name), text(value)))
}

/// A mounted secret ends in a line break, and an empty variable counts as unset.
fn trimmed(all: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
    let trim = |value: String| value.trim_start_matches('\u{feff}').trim().to_owned();
    let all = all.into_iter().map(|(name, value)| (name, trim(value)));
    all.filter(|(_, value)| !value.is_empty()).collect()
}

impl RemoteSettings {
    /// Takes from `all` the variables that the store at `url` needs, and no others.
    pub fn new(url: &str, all: impl IntoIterator<Item = (String, String)>) -> Self {
        let url = url.trim().to_owned();
        let cloud = CLOUDS.iter().find(|(scheme, _)| url.to_lowercase().starts_with(scheme));
        let mut variables = trimmed(all);
        variables.retain(|name, _| {
            cloud.is_some_and(|(_, starts)| {
                starts.iter().any(|start| name.starts_with(start))
                    || COMMON.iter().any(|common| name.eq_ignore_ascii_case(common))
            })
        });
        for (name, value) in &mut variables {
            // The daemon has another working folder.
            if (name.ends_with("_FILE") || PATHS.contains(&name.as_str()))
                && !value.starts_with('~')
                && let Ok(absolute) = path::absolute(&value)
            {
                *value = absolute.to_string_lossy().into_owned();
            }
        }
        Self { url, variables, ..Self::default() }
    }

    /// Tells one store from another, whatever the credentials.
    pub fn address(&self) -> Digest {
        let mut hasher = Hasher::default();
        hasher.piece(self.url.trim_end_matches('/'));
        for name in ENDPOINTS.iter().chain(&ACCOUNTS) {
            hasher.piece(self.variables.get(*name).map_or("", |it| it.trim_end_matches('/')));
        }
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(variables: &[(&str, &str)]) -> Job {
        Job::from_variables(
            variables.iter().map(|(name, value)| (name.to_string(), value.to_string())),
        )
    }

    #[test]
    fn only_the_named_clouds_variables_are_taken_and_trimmed() {
        let all = [
            ("AWS_REGION", "eu-west-1\r\n"),
            ("AWS_PROFILE", ""),
            ("AZURE_CLIENT_ID", "a"),
            ("TOKEN", "b"),
        ];
        for (url, expected) in
            [("s3://b\n", &["eu-west-1"][..]), ("az://c", &["a"]), ("file:///d", &[])]
        {
            let remote = job(&[&all[..], &[(REMOTE, url)]].concat()).remote.unwrap();
            assert_eq!(Vec::from_iter(remote.variables.values()), expected, "{url}");
        }
    }

    #[test]
    fn an_address_follows_the_server_and_not_the_credentials() {
        let address =
            |url, name, value| job(&[(REMOTE, url), (name, value)]).settings.remote_address;
        let usual = address("s3://b/p", "AWS_ACCESS_KEY_ID", "one");
        assert_eq!(usual, address("s3://b/p/", "AWS_ACCESS_KEY_ID", "two"));
        assert_ne!(usual, address("s3://b/q", "AWS_ACCESS_KEY_ID", "one"));
        assert_ne!(usual, address("s3://b/p", "AWS_ENDPOINT_URL", "http://localhost"));
    }

    #[test]
    fn a_bad_value_is_named_and_a_bad_key_keeps_the_job_local() {
        for (name, is_local) in
            [(PATIENCE, false), (REFRESH, false), (SIGNING_KEY, true), (TRUSTED_KEYS, true)]
        {
            let job = job(&[(name, "/no such thing")]);
            assert!(job.problems[0].cause.starts_with(name));
            assert_eq!(job.settings.local_only, is_local, "{name}");
        }
    }
}
