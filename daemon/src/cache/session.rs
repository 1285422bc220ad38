//! Which remote store, and whose trust, hold for a connection. The job's own settings decide.
//!
//! | The job names | It gets |
//! |---|---|
//! | no store, or the one that the daemon was configured with | the daemon's store, if it has one, within the job's own read-only flag and keys |
//! | another store, and the daemon serves that user alone | that store, with the job's credentials and keys |
//! | another store, and the daemon serves others too | no store, and a message |

use std::{sync::Arc, time::Duration};

use jitcache_proto::{
    Digest,
    job::local_only,
    seal::{SigningKey, TrustedKeys},
    v1::{JobSettings, Problem, RemoteSettings, Welcome},
};
use tokio::time::timeout;

use super::{
    cluster::{Cluster, Clusters, MAX_OPENING},
    error::{Error, Result},
    policy::Policy,
    uploader::Uploader,
};
use crate::remote::{self, DEFAULT_PATIENCE, DEFAULT_REFRESH, Options, Target, Trust};

/// The remote store that the daemon's flags or file name.
pub struct Configured {
    pub settings: RemoteSettings,
    pub trust: Trust,
    pub read_only: bool,
    pub patience: Duration,
    pub refresh: Duration,
}

#[derive(Clone, Default)]
pub struct Session {
    pub policy: Arc<Policy>,
    pub(super) cluster: Option<Arc<Cluster>>,
}

impl Session {
    fn new(job: JobSettings, cluster: Option<Arc<Cluster>>, refresh: Duration) -> Self {
        let remote = cluster.as_ref().map(|cluster| cluster.remote.clone());
        Self { policy: Arc::new(Policy { job, remote, refresh }), cluster }
    }

    /// Who takes a new entry to the job's store, if anybody.
    pub(super) fn uploader(&self) -> Option<&Uploader> {
        self.cluster.as_ref().map(|it| &*it.uploader).filter(|uploader| uploader.has_room())
    }
}

pub struct Sessions {
    pub(super) clusters: Clusters,
    /// With the address that a job knows it by.
    configured: Option<(Digest, Options)>,
    /// For a connection that brings no settings.
    pub default: Session,
    /// Why the configured store cannot be used.
    pub(super) problem: Option<Problem>,
    renewal: Duration,
}

impl Sessions {
    pub(super) async fn new(
        clusters: Clusters,
        configured: Option<Configured>,
        renewal: Duration,
    ) -> Self {
        let mut sessions = Self {
            clusters,
            configured: None,
            default: Session::default(),
            problem: None,
            renewal,
        };
        if let Some(configured) = configured
            && let Err(error) = sessions.configure(configured).await
        {
            let problem = sessions.problem.insert(local_only(error));
            tracing::error!("{}; {}", problem.cause, problem.remedy);
        }
        sessions
    }

    async fn configure(
        &mut self,
        Configured { settings, trust, read_only, patience, refresh }: Configured,
    ) -> Result<()> {
        let (address, target) = (settings.address(), Target::resolve(settings).await?);
        let options = Options { target, trust, read_only, patience, renewal: self.renewal };
        let cluster = self.clusters.get(options.clone()).await?;
        self.default = Session::new(JobSettings::default(), Some(cluster), refresh);
        self.configured = Some((address, options));
        Ok(())
    }

    /// `is_own` says whether the daemon serves nobody but the job's user.
    pub async fn open(
        &self,
        job: JobSettings,
        remote: Option<RemoteSettings>,
        is_own: bool,
    ) -> (Session, Welcome) {
        let mut welcome = Welcome::default();
        let asked = (job.refresh_millis > 0).then(|| Duration::from_millis(job.refresh_millis));
        let mut refresh = asked.unwrap_or(DEFAULT_REFRESH);
        let is_named = !job.remote_address.is_empty();
        let configured = self
            .configured
            .as_ref()
            .filter(|(address, _)| !is_named || job.remote_address == address.0[..]);
        let signs_otherwise = configured
            .is_some_and(|(_, it)| !job.signer.is_empty() && job.signer != it.trust.signer());
        let options = match (configured, remote) {
            _ if job.local_only => Ok(None),
            (Some((_, options)), _) if !(signs_otherwise && is_named && is_own) => {
                refresh = asked.unwrap_or(Duration::MAX).min(self.default.policy.refresh);
                welcome.problems.extend(signs_otherwise.then(|| Problem {
                    cause: "JITCACHE_SIGNING_KEY_FILE is not this daemon's key, so this job uploads nothing".into(),
                    remedy: "unset it, or use a daemon of your own".into(),
                }));
                // As in a daemon with trusted keys alone, nothing goes out that the job would refuse.
                let signer = options.trust.signer();
                let refuses_its_own = !job.trusted_keys.is_empty()
                    && !job.trusted_keys.contains(&signer)
                    && job.signer.is_empty();
                let read_only =
                    options.read_only || job.remote_read_only || signs_otherwise || refuses_its_own;
                Ok(Some(Options { read_only, ..options.clone() }))
            }
            _ if !is_named => Ok(None),
            _ if !is_own => {
                welcome.problems.push(Problem {
                    cause: "JITCACHE_REMOTE has no effect on a daemon that serves others too, so this job uses no remote store".into(),
                    remedy: "unset it to get the daemon's store, if it has one".into(),
                });
                Ok(None)
            }
            (_, None) => {
                welcome.wants_remote = true;
                Ok(None)
            }
            (_, Some(remote)) => self.options_of(&job, remote).await.map(Some),
        };
        let cluster = match options {
            Ok(Some(options)) => self.clusters.get(options).await.map(Some),
            other => other.map(|_| None),
        };
        let cluster =
            cluster.map_err(|error| welcome.problems.push(local_only(error))).unwrap_or_default();
        (Session::new(job, cluster, refresh), welcome)
    }

    async fn options_of(&self, job: &JobSettings, remote: RemoteSettings) -> Result<Options> {
        let signing = SigningKey::from_bytes(&remote.signing_key);
        let keys = TrustedKeys::from_bytes(&job.trusted_keys)
            .ok_or(Error::Malformed("a trusted key is no Ed25519 key"))?;
        let target = timeout(MAX_OPENING, Target::resolve(remote)).await;
        Ok(Options {
            target: target.map_err(|_| remote::Error::unreadable_settings())??,
            trust: Trust::new(signing, keys, true),
            read_only: job.remote_read_only,
            patience: Some(Duration::from_millis(job.patience_millis))
                .filter(|it| !it.is_zero())
                .unwrap_or(DEFAULT_PATIENCE),
            renewal: self.renewal,
        })
    }
}
