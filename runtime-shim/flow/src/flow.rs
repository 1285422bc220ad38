//! The get-or-build flow.

use std::time::{Duration, Instant};

use jitcache_client::{Artifact, Hit, Lease, Reply};
use jitcache_proto::{
    limits::{MAX_STALE, MAX_TEXT, clip},
    v1::{self, GetRequest, Stale, get_request},
};

use crate::{
    Bypass, Cache, Description, Mode, Receipt,
    cache::{Daemon, announce_bypass},
    events::{Event, Outcome},
    files::{self, Checker, Sources},
    recipe::Recipe,
};

/// One build, as its backend sees it. Every method runs on the caller's thread.
pub trait Build {
    /// What the caller gets, from a build and from a load alike.
    type Output;
    /// How the driver reports a failed build.
    type Error;

    /// The API and the step, such as `opencl/link`.
    fn backend(&self) -> &str;

    /// Everything that changes the output, or why that cannot be established.
    fn describe(&self) -> Result<Description, Bypass>;

    /// For a compiler with a preprocessor: the text that it is given.
    fn sources(&self) -> Option<Sources<'_>> {
        None
    }

    /// The real build. It is called once at most.
    fn build(&mut self) -> Result<Self::Output, Self::Error>;

    /// Takes the binary from a real build.
    fn capture(&mut self, output: &Self::Output) -> Result<Artifact, Bypass>;

    /// Loads a cached binary, or returns `None` if the driver rejects it. A rejected one is replaced.
    fn load(&mut self, artifact: &Artifact) -> Option<Self::Output>;

    /// How to repeat this build, for `jitcache run --record`.
    fn recipe(&self) -> Option<Recipe> {
        None
    }
}

/// How a build ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Built<T, E> {
    pub result: Result<T, E>,
    /// Whether the result was loaded instead of built.
    pub hit: bool,
    /// `None` for a build that failed or was bypassed: nothing made from it can be cached.
    pub receipt: Option<Receipt>,
}

impl<T, E> Built<T, E> {
    fn uncached(result: Result<T, E>) -> Self {
        Self { result, hit: false, receipt: None }
    }
}

impl Cache {
    /// Loads `build`'s result from the cache, waiting if somebody else is building it. Otherwise
    /// runs the build and stores its result. Any failure of the cache ends in an ordinary build.
    pub fn get_or_build<B: Build>(&self, build: &mut B) -> Built<B::Output, B::Error> {
        let (daemon, mut request, checker) = match self.prepare(build) {
            Ok(prepared) => prepared,
            Err(bypass) => {
                self.bypass(build.backend(), &bypass);
                return Built::uncached(build.build());
            }
        };
        let built = loop {
            match look_up(daemon, &mut request, &checker) {
                Ok(Found::Hit(hit, dependencies)) => match build.load(&hit.artifact) {
                    Some(output) => break served(build, request, output, &hit, dependencies),
                    None if request.rejected.is_empty() => request.rejected = hit.digest.to_bytes(),
                    None => break build_and_store(daemon, build, request, None),
                },
                Ok(Found::Nothing(lease)) => break build_and_store(daemon, build, request, lease),
                Err(error) => {
                    announce_bypass(build.backend(), &Bypass::daemon(error));
                    break Built::uncached(build.build());
                }
            }
        };
        if daemon.settings.record
            && daemon.may_write()
            && let (Some(receipt), Some(recipe)) = (&built.receipt, build.recipe())
        {
            daemon.record(recipe, receipt);
        }
        built
    }

    fn prepare(&self, build: &impl Build) -> Result<(&Daemon, GetRequest, Checker), Bypass> {
        let daemon = self.daemon.as_ref().map_err(Bypass::clone)?;
        if daemon.settings.skips(build.backend()) {
            return Err(Bypass::new("skipped", "JITCACHE_SKIP names this backend"));
        }
        // Without a daemon, nothing need be hashed.
        daemon.client.connect().map_err(Bypass::daemon)?;
        let checker = build.sources().unwrap_or_default().checker()?;
        let mode = match daemon.settings.mode {
            Mode::Normal => get_request::Mode::Normal,
            Mode::ReadOnly => get_request::Mode::ReadOnly,
            Mode::Rebuild => get_request::Mode::Rebuild,
        };
        let request = GetRequest {
            description: Some(build.describe()?.into_message(build.backend())),
            mode: mode.into(),
            program: daemon.program.clone(),
            ..GetRequest::default()
        };
        Ok((daemon, request, checker))
    }
}

enum Found {
    Hit(Hit, Vec<v1::Dependency>),
    Nothing(Option<Lease>),
}

/// Asks until there is an entry whose files hold, or none.
fn look_up(
    daemon: &Daemon,
    request: &mut GetRequest,
    checker: &Checker,
) -> Result<Found, jitcache_client::Error> {
    let (mut dependencies, mut waited) = (Vec::new(), false);
    request.variant.clear();
    for _ in 0..MAX_STALE {
        let offer = match daemon.client.get(request)? {
            Reply::Hit(mut hit) => {
                hit.waited |= waited;
                return Ok(Found::Hit(hit, dependencies));
            }
            Reply::Lease(lease) => return Ok(Found::Nothing(Some(lease))),
            Reply::Miss => break,
            Reply::Candidates(offer) => offer,
        };
        waited |= offer.waited;
        request.variant.clear();
        for candidate in offer.candidates {
            let Err(reason) = checker.check(&candidate.dependencies) else {
                (request.variant, dependencies) = (candidate.variant, candidate.dependencies);
                // What is offered to a rebuild is new, and the next request must not skip it.
                if request.mode() == get_request::Mode::Rebuild {
                    request.set_mode(get_request::Mode::Normal);
                }
                break;
            };
            if request.stale.len() == MAX_STALE {
                return Ok(Found::Nothing(None));
            }
            let reason = clip(&reason, MAX_TEXT).to_owned();
            request.stale.push(Stale { variant: candidate.variant, reason });
        }
    }
    Ok(Found::Nothing(None))
}

fn served<B: Build>(
    build: &B,
    request: GetRequest,
    output: B::Output,
    hit: &Hit,
    dependencies: Vec<v1::Dependency>,
) -> Built<B::Output, B::Error> {
    let description = request.description.unwrap_or_default();
    let event = Event {
        waited: hit.waited,
        saved_micros: hit.build_time.as_micros() as u64,
        bytes: hit.artifact.size(),
        ..Event::new(Outcome::Hit, build.backend())
    };
    event.publish(ShortKey(&description));
    let receipt = Receipt { description, dependencies, build_time: hit.build_time };
    Built { result: Ok(output), hit: true, receipt: Some(receipt) }
}

fn build_and_store<B: Build>(
    daemon: &Daemon,
    build: &mut B,
    request: GetRequest,
    lease: Option<Lease>,
) -> Built<B::Output, B::Error> {
    let description = request.description.unwrap_or_default();
    let trace = build.sources().and_then(|sources| sources.trace());
    let start = Instant::now();
    let (result, trace) = files::watch(trace, || build.build());
    let build_time = start.elapsed();
    let mut event = miss(build.backend(), build_time);

    let Ok(output) = &result else {
        _ = lease.map(|lease| lease.release(None));
        event.reason = Some("build-failed".to_owned());
        event.publish(format_args!("{}: the build failed", ShortKey(&description)));
        return Built::uncached(result);
    };
    let captured = trace.map(files::Trace::finish).transpose().and_then(|seen| {
        let artifact = daemon.may_write().then(|| build.capture(output)).transpose()?;
        if artifact.as_ref().is_some_and(|artifact| artifact.binary().is_empty()) {
            return Err(Bypass::new("no-binary", "the driver returned an empty binary"));
        }
        let sources = build.sources().unwrap_or_default();
        Ok((sources.dependencies(seen, artifact.as_ref())?, artifact))
    });
    let (dependencies, artifact) = match captured {
        Ok(captured) => captured,
        Err(bypass) => {
            match lease {
                Some(lease) => _ = lease.release(Some(bypass.to_message())),
                None => daemon.report(build.backend(), &bypass),
            }
            announce_bypass(build.backend(), &bypass);
            return Built::uncached(result);
        }
    };

    let receipt = Receipt { description, dependencies, build_time };
    let stored = artifact.map_or(Ok(0), |artifact| {
        let entry = daemon.entry(&receipt, &artifact);
        match lease {
            Some(lease) => lease.put(entry, &artifact),
            None => daemon.client.put(entry, &artifact),
        }
        .map(|()| artifact.size())
    });
    let key = ShortKey(&receipt.description);
    match stored {
        Ok(bytes) => Event { bytes, ..event }.publish(key),
        Err(error) => {
            event.reason = Some("not-stored".to_owned());
            event.publish(format_args!("{key}: not stored: {error}"));
        }
    }
    Built { result, hit: false, receipt: Some(receipt) }
}

fn miss(backend: &str, build_time: Duration) -> Event {
    Event { build_micros: build_time.as_micros() as u64, ..Event::new(Outcome::Miss, backend) }
}

/// Works out the key only if it is logged.
struct ShortKey<'a>(&'a v1::Description);

impl std::fmt::Display for ShortKey<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.key().0.short())
    }
}
