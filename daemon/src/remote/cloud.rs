//! Makes a cloud store's client from a job's variables, and names the one that is wrong.

use std::{fs, sync::Arc};

use jitcache_proto::job::ENDPOINTS;
use object_store::{
    Certificate, ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder,
    azure::MicrosoftAzureBuilder, gcp::GoogleCloudStorageBuilder,
};
use url::Url;

use super::{
    credentials::{self, Variables},
    error::{Error, Result},
    location::is_plain,
    redact::Redactor,
};

/// Where the clouds tell a machine its credentials.
const NEVER_PROXIED: &str = "169.254.0.0/16,metadata.google.internal";

/// It reads files, and makes no request.
pub fn open(url: &Url, variables: &Variables, retry: &RetryConfig) -> Result<Arc<dyn ObjectStore>> {
    crate::tls::install_provider();
    for (name, value) in variables {
        check(name, value).map_err(|cause| Error::Setting(format!("{name} {cause}")))?;
    }
    build(url, variables.clone(), retry).map_err(|error| {
        if let Error::Setting(_) = error {
            return error;
        }
        // The builders do not say which setting they refuse.
        let is_to_blame = |name: &&String| {
            let mut others = variables.clone();
            others.remove(*name);
            build(url, others, retry).is_ok()
        };
        let name = variables.keys().find(is_to_blame).map_or("JITCACHE_REMOTE", String::as_str);
        Error::Setting(format!("{name}: {}", Redactor::new(variables).describe(&error)))
    })
}

/// `object_store` panics on a value that it cannot put into a request.
fn check(name: &str, value: &str) -> std::result::Result<(), &'static str> {
    let is_server = |url: Url| {
        ["http", "https"].contains(&url.scheme())
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
            && value.contains("://")
            && value.parse::<http::Uri>().is_ok()
    };
    let is_endpoint = ENDPOINTS.contains(&name)
        || name.starts_with("AWS_ENDPOINT_URL")
        || name == "AWS_METADATA_ENDPOINT";
    let is_in_host = name.ends_with("_REGION") || name == "AZURE_STORAGE_ACCOUNT_NAME";
    let is_in_header = name.starts_with("A")
        && ["_KEY", "_KEY_ID", "_TOKEN"].iter().any(|end| name.ends_with(end));
    if is_endpoint && !Url::parse(value).is_ok_and(is_server) {
        Err("must be a URL such as https://HOST:PORT, without a password")
    } else if is_in_host && !is_plain(value) {
        Err("holds a character that a host's name cannot")
    } else if (is_in_header || name == "GOOGLE_BEARER_TOKEN")
        && !value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
    {
        Err("holds a line break, or another character that is not printable ASCII")
    } else {
        Ok(())
    }
}

fn build(url: &Url, mut variables: Variables, retry: &RetryConfig) -> Result<Arc<dyn ObjectStore>> {
    let network = Network::of(&variables)?;
    let http = || network.client();
    macro_rules! configured {
        ($builder:ident, $prefix:literal) => {{
            let builder = $builder::new().with_url(url.as_str()).with_retry(retry.clone());
            let mut builder = builder.with_client_options(network.options());
            let is_setting = |name: &str| {
                name.starts_with($prefix)
                    || ["SERVICE_ACCOUNT", "IDENTITY_ENDPOINT"].contains(&name)
            };
            for (name, value) in variables.iter().filter(|(name, _)| is_setting(name)) {
                if let Ok(key) = name.to_ascii_lowercase().parse() {
                    builder = builder.with_config(key, value);
                }
            }
            builder
        }};
    }
    let failed = |error| Error::Failed(Redactor::default().describe(&error));
    Ok(match url.scheme() {
        "s3" => {
            // Objects are deleted one at a time, and not every S3 store has the call for many.
            let mut builder = configured!(AmazonS3Builder, "AWS_").with_disable_bulk_delete(true);
            if let Some(provider) = credentials::aws(&variables, http)? {
                builder = builder.with_credentials(provider);
            }
            Arc::new(builder.build().map_err(failed)?)
        }
        "gs" => {
            let provider = credentials::google(&mut variables, http)?;
            let mut builder = configured!(GoogleCloudStorageBuilder, "GOOGLE_");
            if let Some(provider) = provider {
                builder = builder.with_credentials(provider);
            }
            Arc::new(builder.build().map_err(failed)?)
        }
        _ => Arc::new(configured!(MicrosoftAzureBuilder, "AZURE_").build().map_err(failed)?),
    })
}

/// How the job reaches other machines.
struct Network {
    proxy: Option<String>,
    not_proxied: String,
    /// In PEM.
    authorities: Vec<u8>,
    /// Reading the system's certificates delays a new node's first request.
    needs_no_tls: bool,
}

impl Network {
    fn of(variables: &Variables) -> Result<Self> {
        let get = |name: &str| variables.get(&name.to_lowercase()).or(variables.get(name));
        let endpoint = ENDPOINTS.iter().find_map(|name| variables.get(*name));
        let is_plain = endpoint.is_some_and(|url| url.starts_with("http://"));
        let proxy =
            get(if is_plain { "HTTP_PROXY" } else { "HTTPS_PROXY" }).or(get("ALL_PROXY")).cloned();
        let mut authorities = Vec::new();
        if let Some((name, path)) = ["AWS_CA_BUNDLE", "SSL_CERT_FILE"]
            .iter()
            .find_map(|name| variables.get_key_value(*name))
        {
            authorities =
                fs::read(path).map_err(|error| Error::Setting(format!("{name}: {error}")))?;
        }
        Ok(Self {
            needs_no_tls: is_plain
                && proxy.is_none()
                && variables.contains_key("AWS_ACCESS_KEY_ID"),
            not_proxied: format!("{NEVER_PROXIED},{}", get("NO_PROXY").map_or("", String::as_str)),
            proxy,
            authorities,
        })
    }

    fn options(&self) -> ClientOptions {
        // Only an endpoint that is spelled so is http://. The deadlines are the callers'.
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let mut options = options.with_no_system_certificates(self.needs_no_tls);
        if let Some(proxy) = &self.proxy {
            options = options.with_proxy_url(proxy).with_proxy_excludes(&self.not_proxied);
        }
        let authorities = Certificate::from_pem_bundle(&self.authorities).unwrap_or_default();
        authorities.into_iter().fold(options, ClientOptions::with_root_certificate)
    }

    /// For signing in.
    fn client(&self) -> Result<reqwest::Client> {
        let build = || {
            let authorities =
                reqwest::Certificate::from_pem_bundle(&self.authorities).unwrap_or_default();
            let mut builder = reqwest::Client::builder().tls_certs_merge(authorities);
            if let Some(proxy) = &self.proxy {
                let exceptions = reqwest::NoProxy::from_string(&self.not_proxied);
                builder = builder.proxy(reqwest::Proxy::all(proxy)?.no_proxy(exceptions));
            }
            builder.build()
        };
        build().map_err(|error| Error::Failed(Redactor::default().describe(&error)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_value_is_blamed_on_its_variable_and_not_shown() {
        let sound = [
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
        ];
        let open = |change: Option<(&str, &str)>| {
            let variables =
                sound.into_iter().chain(change).map(|(name, value)| (name.into(), value.into()));
            open(&"s3://bucket".parse().unwrap(), &variables.collect(), &RetryConfig::default())
        };
        assert!(open(None).is_ok());
        for (name, value) in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "store.example"),
            ("AWS_ENDPOINT_URL", "http://me:hunter2@localhost"),
            ("AWS_ENDPOINT_URL_S3", "http://localhost/a b"),
            ("AWS_REGION", "eu west"),
            ("AWS_SESSION_TOKEN", "hunter2\nmore"),
            ("AWS_ACCESS_KEY_ID", "hunter2\u{201d}"),
            ("AWS_S3_EXPRESS", "perhaps"),
            ("AWS_CA_BUNDLE", "/absent"),
        ] {
            let error = open(Some((name, value))).expect_err(value).to_string();
            assert!(error.starts_with(name) && !error.contains("hunter2"), "{error}");
        }
    }
}
