//! Asks Kubernetes whose a token is. The kubelet gives one to each pod, for its own namespace only.

use std::{
    collections::HashMap,
    env, fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Context;
use jitcache_proto::Digest;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    namespace::{Caller, Namespace, Rights},
    settings::Kubernetes,
    sync::lock,
};

/// Where a pod finds its own credentials for the API server.
const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// A token for any other audience is refused, and one for this is worth nothing elsewhere.
const AUDIENCE: &str = "jitcache";
/// How long an answer holds for new connections.
const MEMORY: Duration = Duration::from_secs(600);
const MAX_REVIEWS: usize = 16;
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Reviewer {
    client: reqwest::Client,
    url: String,
    publishers: Vec<String>,
    known: Mutex<HashMap<Digest, (Instant, Caller)>>,
    turns: Semaphore,
}

impl Reviewer {
    pub fn new(settings: &Kubernetes) -> anyhow::Result<Arc<Self>> {
        let variable = |name| env::var(name).with_context(|| format!("{name} is not set"));
        let (host, port) =
            (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let authority = format!("{ACCOUNT}/ca.crt");
        let authority = fs::read(&authority).with_context(|| format!("cannot read {authority}"))?;
        crate::tls::install_provider();
        let client = reqwest::Client::builder()
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(&authority)?)
            .no_proxy()
            .timeout(DEADLINE);
        Ok(Arc::new(Self {
            client: client.build()?,
            url: format!("https://{host}:{port}/apis/authentication.k8s.io/v1/tokenreviews"),
            publishers: settings.publishers.clone(),
            known: Mutex::default(),
            turns: Semaphore::new(MAX_REVIEWS),
        }))
    }

    /// The review goes on if its client gives up, so that the next connection finds the answer.
    pub async fn caller(self: &Arc<Self>, token: &str) -> Option<Caller> {
        let digest = Digest::of(token.as_bytes());
        if let Some((at, caller)) = lock(&self.known).get(&digest)
            && at.elapsed() < MEMORY
        {
            return Some(caller.clone());
        }
        let (reviewer, token) = (self.clone(), token.to_owned());
        let review = tokio::spawn(tokio::time::timeout(DEADLINE, async move {
            let _turn = reviewer.turns.acquire().await;
            let caller = reviewer.review(&token).await;
            let caller = caller
                .inspect_err(|error| tracing::warn!("cannot review a token: {error:#}"))
                .ok()??;
            let mut known = lock(&reviewer.known);
            known.retain(|_, (at, _)| at.elapsed() < MEMORY);
            known.insert(digest, (Instant::now(), caller.clone()));
            Some(caller)
        }));
        review.await.ok()?.ok()?
    }

    async fn review(&self, token: &str) -> anyhow::Result<Option<Caller>> {
        // The kubelet replaces it now and then.
        let ours = tokio::fs::read_to_string(format!("{ACCOUNT}/token")).await?;
        let question = json!({"spec": {"token": token, "audiences": [AUDIENCE]}});
        let request = self.client.post(&self.url).bearer_auth(ours.trim()).json(&question);
        let answer: Value = request.send().await?.error_for_status()?.json().await?;
        Ok(tenant(&answer["status"]).and_then(|name| {
            let publish = self.publishers.iter().any(|it| it == name);
            let rights = Rights { read: true, write: true, publish, administer: false };
            Some(Caller { namespace: Namespace::kubernetes(name)?, rights })
        }))
    }
}

/// An authenticator that knows nothing of audiences names none, and is not believed.
fn tenant(status: &Value) -> Option<&str> {
    let is_ours = status["audiences"].as_array()?.iter().any(|it| it == AUDIENCE);
    let account = status["user"]["username"].as_str()?.strip_prefix("system:serviceaccount:")?;
    Some(account.split_once(':')?.0).filter(|_| is_ours && status["authenticated"] == true)
}
