//! The credentials that `object_store` cannot find by itself: AWS's profiles, and Google's external
//! and impersonated accounts.

use std::{
    collections::BTreeMap,
    fmt, fs,
    process::Stdio,
    sync::Arc,
    time::{Duration, SystemTime},
};

use object_store::{
    CredentialProvider,
    aws::{AwsCredential, AwsCredentialProvider},
    gcp::{GcpCredential, GcpCredentialProvider},
};
use reqsign_aws_core::{DefaultCredentialProvider, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, ProvideCredential, StaticEnv, time::Timestamp,
};
use reqsign_google::FileCredentialProvider;
use tokio::{process::Command, sync::Mutex};

use super::error::{Error, Result};

pub type Variables = BTreeMap<String, String>;

pub const PROFILE: &str = "AWS_PROFILE";
const GOOGLE_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
/// Credentials are fetched again this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);
/// How long those that do not say are used. Their file may be rewritten.
const LIFETIME: Duration = Duration::from_secs(10);

fn context(variables: &Variables) -> Context {
    let (home_dir, envs) =
        (variables.get("HOME").map(Into::into), variables.clone().into_iter().collect());
    Context::new()
        .with_env(StaticEnv { home_dir, envs })
        .with_file_read(reqsign_file_read_tokio::TokioFileRead)
}

/// Adds the region and the endpoint of the AWS profile that is in force. Afterwards [`PROFILE`] is set
/// only if that profile gives the credentials.
pub async fn apply_aws_profile(variables: &mut Variables) -> Result<()> {
    let (is_named, has_key) =
        (variables.contains_key(PROFILE), variables.contains_key("AWS_ACCESS_KEY_ID"));
    let has_identity = variables
        .keys()
        .any(|name| name.starts_with("AWS_WEB_IDENTITY_") || name.starts_with("AWS_CONTAINER_"));
    if !is_named && (has_key || has_identity) {
        return Ok(());
    }
    let bad = |cause: &str| Error::Setting(format!("{PROFILE}: {cause}"));
    // The parser's own errors may quote the files.
    let profile = SharedConfig::new().load(&context(variables)).await;
    let profile =
        profile.map_err(|_| bad("the AWS configuration or credentials file is malformed"))?;
    let sources = ["aws_access_key_id", "role_arn", "sso_account_id", "credential_process"];
    let has_credentials = sources.iter().any(|key| profile.get(key).is_some());
    let settings = [("AWS_REGION", profile.region()), ("AWS_ENDPOINT_URL", profile.endpoint_url())];
    if is_named
        && !has_credentials
        && ["region", "endpoint_url"].iter().all(|key| profile.get(key).is_none())
    {
        return Err(bad(&format!("the AWS configuration has no profile {:?}", profile.name())));
    }
    let has_endpoint = variables
        .keys()
        .any(|name| ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"].contains(&&**name));
    if profile.get("services").is_some() && !has_endpoint {
        return Err(bad(
            "a profile's `services` are not read, so name the server in AWS_ENDPOINT_URL_S3",
        ));
    }
    for (name, value) in settings.into_iter().take(if has_endpoint { 1 } else { 2 }) {
        variables.extend(value.map(|value| (name.into(), value.into())));
    }
    variables.remove(PROFILE);
    variables
        .extend((has_credentials && !has_key).then(|| (PROFILE.into(), profile.name().into())));
    Ok(())
}

pub fn aws(
    variables: &Variables,
    http: impl FnOnce() -> Result<reqwest::Client>,
) -> Result<Option<AwsCredentialProvider>> {
    let Some(profile) = variables.get(PROFILE) else { return Ok(None) };
    let source = DefaultCredentialProvider::builder().no_env().no_ecs().no_imds().build();
    let name = format!("the AWS profile {profile:?}");
    Ok(Some(Arc::new(Cached::new(name, source, variables, http()?, |found| {
        let (key_id, secret_key, token) =
            (found.access_key_id, found.secret_access_key, found.session_token);
        Some((AwsCredential { key_id, secret_key, token }, found.expires_in))
    }))))
}

/// Also points `variables` at the job's own file of default credentials. It blocks.
pub fn google(
    variables: &mut Variables,
    http: impl FnOnce() -> Result<reqwest::Client>,
) -> Result<Option<GcpCredentialProvider>> {
    if variables.keys().any(|name| name.contains("SERVICE_ACCOUNT") || name.contains("BEARER")) {
        return Ok(None);
    }
    let folder = variables
        .get("CLOUDSDK_CONFIG")
        .cloned()
        .or_else(|| Some(format!("{}/.config/gcloud", variables.get("HOME")?)));
    let usual = folder.map(|folder| format!("{folder}/application_default_credentials.json"));
    let usual = usual.filter(|path| fs::exists(path).unwrap_or(false));
    let Some(path) = variables.get(GOOGLE_FILE).cloned().or(usual) else { return Ok(None) };
    variables.insert(GOOGLE_FILE.into(), path.clone());
    let file: Option<serde_json::Value> =
        fs::read(&path).ok().and_then(|it| serde_json::from_slice(&it).ok());
    if !file.is_some_and(|file| {
        file["type"] == "external_account" || file["type"] == "impersonated_service_account"
    }) {
        return Ok(None);
    }
    let source = FileCredentialProvider::new(path);
    Ok(Some(Arc::new(Cached::new(GOOGLE_FILE.into(), source, variables, http()?, |found| {
        found.token.map(|token| (GcpCredential { bearer: token.access_token }, token.expires_at))
    }))))
}

type Convert<From, To> = fn(From) -> Option<(To, Option<Timestamp>)>;

/// Hands `object_store` what a provider gives, until it expires.
struct Cached<P: ProvideCredential, C> {
    name: String,
    source: P,
    context: Context,
    convert: Convert<P::Credential, C>,
    current: Mutex<Option<(Arc<C>, SystemTime)>>,
}

impl<P: ProvideCredential, C> Cached<P, C> {
    fn new(
        name: String,
        source: P,
        variables: &Variables,
        http: reqwest::Client,
        convert: Convert<P::Credential, C>,
    ) -> Self {
        let context = context(variables)
            .with_http_send(reqsign_http_send_reqwest::ReqwestHttpSend::new(http))
            .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider)
            .with_command_execute(Helper(variables.clone()));
        Self { name, source, context, convert, current: Mutex::default() }
    }
}

impl<P: ProvideCredential, C> fmt::Debug for Cached<P, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait::async_trait]
impl<P: ProvideCredential, C: Send + Sync + 'static> CredentialProvider for Cached<P, C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let (mut current, now) = (self.current.lock().await, SystemTime::now());
        if let Some((credential, _)) = current.as_ref().filter(|(_, until)| now < *until) {
            return Ok(credential.clone());
        }
        // A provider's own message may quote a token.
        let failed = |why: String| {
            let source = format!("{} gave no credentials: {why}", self.name).into();
            object_store::Error::Generic { store: "sign-in", source }
        };
        let found = self.source.provide_credential(&self.context).await;
        let found = found.map_err(|error| failed(format!("{:?}", error.kind())))?;
        let (credential, expiry) =
            found.and_then(self.convert).ok_or_else(|| failed("it has none".into()))?;
        let until = expiry.map_or(now, |time| time.as_system_time() - MARGIN).max(now + LIFETIME);
        Ok(current.insert((Arc::new(credential), until)).0.clone())
    }
}

/// Runs a profile's `credential_process` with the job's variables.
struct Helper(Variables);

impl fmt::Debug for Helper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Helper").finish_non_exhaustive()
    }
}

impl CommandExecute for Helper {
    async fn command_execute(
        &self,
        program: &str,
        arguments: &[&str],
    ) -> reqsign_core::Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&self.0).stdin(Stdio::null()).kill_on_drop(true);
        let output = command
            .output()
            .await
            .map_err(|error| reqsign_core::Error::config_invalid(error.to_string()))?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}
