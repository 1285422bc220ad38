//! A blocking connection that runs on its caller's thread.
//!
//! It has no runtime, no thread and no descriptor but its socket, so there is nothing that a
//! `fork`, an `atexit` handler or a sweep of `close` calls could leave half alive.

use std::{
    pin::pin,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use jitcache_proto::{
    PROTOCOL,
    job::{self, Job},
    v1::{
        HelloRequest, Problem, Welcome, admin_client::AdminClient, cache_client::CacheClient,
        hello_response::Reply,
    },
};
use tonic::Code;

use crate::{
    Channel, Endpoint, Error,
    channel::{Spawner, Task},
    dial::dial,
    socket::{Socket, Stream},
};

/// How soon a waiting thread learns that another has given up on the daemon.
const WAIT_STEP: Duration = Duration::from_millis(50);
/// A daemon that has just finished a TLS handshake lives, but may have to ask Kubernetes who we are.
const GREETING: Duration = Duration::from_secs(3);

/// One connection to a daemon.
///
/// ```no_run
/// # use jitcache_client::{Connection, Endpoint};
/// # use jitcache_proto::v1::StatsRequest;
/// let mut daemon = Connection::open(&Endpoint::from_env()?, std::time::Duration::from_secs(5))?;
/// daemon.hello(&jitcache_proto::job::Job::from_env())?;
/// let stats = daemon.call(daemon.admin().stats(StatsRequest {}))?.into_inner();
/// println!("{} entries", stats.entries);
/// # Ok::<(), jitcache_client::Error>(())
/// ```
pub struct Connection {
    channel: Channel,
    driver: Driver,
    process: u32,
    /// Whether the daemon runs as this user, and so may be told secrets.
    is_own: bool,
    is_tls: bool,
}

impl Connection {
    /// Connects. This and each later call fail when the daemon is silent for `patience`, and so do
    /// all calls after such a one.
    pub fn open(endpoint: &Endpoint, patience: Duration) -> Result<Self, Error> {
        Self::open_sharing(endpoint, patience, Arc::default())
    }

    /// Connections that share `given_up` give up on a silent daemon together.
    pub(crate) fn open_sharing(
        endpoint: &Endpoint,
        patience: Duration,
        given_up: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let start = Instant::now();
        let (socket, user) = dial(endpoint, patience).inspect_err(|error| {
            given_up.fetch_or(matches!(error, Error::Silent(_)), Relaxed);
        })?;
        let mut driver = Driver {
            socket: Arc::new(Socket::new(socket)?),
            tasks: Vec::new(),
            spawned: Arc::default(),
            woken: Arc::default(),
            patience,
            silence: start.elapsed(),
            given_up,
        };
        let spawned = Arc::clone(&driver.spawned);
        let spawner = Spawner(Arc::new(move |task| {
            spawned.lock().unwrap_or_else(PoisonError::into_inner).push(task);
        }));
        let stream = Stream(Arc::clone(&driver.socket));
        let channel = driver.run(Channel::over(stream, endpoint, spawner))??;
        let is_own = user == Some(rustix::process::geteuid().as_raw());
        let is_tls = matches!(endpoint, Endpoint::Tcp { tls: true, .. });
        Ok(Self { channel, driver, process: std::process::id(), is_own, is_tls })
    }

    /// Checks that the daemon speaks our protocol, and makes `job`'s settings hold for the later
    /// calls. Returns what is wrong with those settings. Make it the first call.
    pub fn hello(&mut self, job: &Job) -> Result<Vec<Problem>, Error> {
        let request =
            HelloRequest { protocol: PROTOCOL, job: Some(job.settings.clone()), remote: None };
        let mut welcome = self.greet(request.clone())?;
        if welcome.wants_remote && self.is_own {
            welcome = self.greet(HelloRequest { remote: job.remote.clone(), ..request })?;
        } else if welcome.wants_remote {
            welcome
                .problems
                .push(job::local_only("JITCACHE_REMOTE is not given to another user's daemon"));
        }
        Ok([job.problems.clone(), welcome.problems].concat())
    }

    fn greet(&mut self, request: HelloRequest) -> Result<Welcome, Error> {
        let (mut cache, patience) = (self.cache(), self.driver.patience);
        if self.is_tls {
            self.driver.patience = patience.max(GREETING);
        }
        let welcome = self.call(async move {
            let (mut stream, mut welcome) = (cache.hello(request).await?.into_inner(), None);
            while let Some(message) = stream.message().await? {
                if let Some(Reply::Welcome(answer)) = message.reply {
                    welcome = Some(answer);
                }
            }
            welcome.ok_or(Error::Protocol("the stream ended early"))
        });
        self.driver.patience = patience;
        welcome.map_err(|error| match &error {
            Error::Status(status)
                if matches!(status.code(), Code::Unimplemented | Code::FailedPrecondition) =>
            {
                Error::Incompatible
            }
            _ => error,
        })
    }

    pub fn cache(&self) -> CacheClient<Channel> {
        self.channel.cache()
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        self.channel.admin()
    }

    /// The transport, for other services such as health.
    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    /// Runs `call`, which may wait for this connection and for nothing else: a method of
    /// [`Self::cache`] or [`Self::admin`], a stream's `message()`, or an `async` block of those.
    pub fn call<T, E: Into<Error>>(
        &mut self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, Error> {
        self.driver.run(call)?.map_err(Into::into)
    }

    pub(crate) fn socket(&self) -> Arc<Socket> {
        Arc::clone(&self.driver.socket)
    }

    /// Whether this process can make another call on it.
    pub(crate) fn is_usable(&self) -> bool {
        self.process == std::process::id() && self.driver.socket.is_open()
    }
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

/// Polls a call and the connection's tasks in turn, and sleeps on the socket when all are waiting.
struct Driver {
    socket: Arc<Socket>,
    tasks: Vec<Task>,
    spawned: Arc<Mutex<Vec<Task>>>,
    woken: Arc<Woken>,
    patience: Duration,
    /// How long we have waited since the daemon last made progress.
    silence: Duration,
    given_up: Arc<AtomicBool>,
}

impl Driver {
    fn run<T>(&mut self, call: impl Future<Output = T>) -> Result<T, Error> {
        let waker = Waker::from(Arc::clone(&self.woken));
        let mut context = Context::from_waker(&waker);
        // A host that runs tokio on this thread must not lend us its task's budget.
        let mut call = pin!(tokio::task::coop::unconstrained(call));
        loop {
            if let Poll::Ready(output) = call.as_mut().poll(&mut context) {
                return Ok(output);
            }
            if !self.poll_tasks(&mut context) {
                self.wait()?;
            }
        }
    }

    /// Returns whether anything was woken or spawned.
    fn poll_tasks(&mut self, context: &mut Context<'_>) -> bool {
        self.tasks.retain_mut(|task| {
            pin!(tokio::task::coop::unconstrained(task)).poll(context).is_pending()
        });
        let mut spawned = self.spawned.lock().unwrap_or_else(PoisonError::into_inner);
        let any_spawned = !spawned.is_empty();
        // Newest first, so that a request's frames are queued before the connection writes.
        self.tasks.splice(0..0, spawned.drain(..).rev());
        self.woken.0.swap(false, Relaxed) || any_spawned
    }

    fn wait(&mut self) -> Result<(), Error> {
        while !self.given_up.load(Relaxed) {
            let step = WAIT_STEP.min(self.patience.saturating_sub(self.silence));
            let start = Instant::now();
            if self.socket.wait(step)? {
                self.silence = Duration::ZERO;
                return Ok(());
            }
            // Time that we spent stopped or descheduled is not the daemon's silence.
            self.silence += start.elapsed().min(step + step / 10);
            self.given_up.fetch_or(self.silence >= self.patience, Relaxed);
        }
        Err(Error::Silent(self.patience))
    }
}
