//! A process's handle on the cache, and the get-or-build flow.

use std::path::Path;

use jitcache_client::{Artifact, Client};
use jitcache_proto::{
    limits::{MAX_LABEL, clip},
    v1::{GetRequest, get_request},
};

use super::{
    Build, Built, Lookup, Mode, Receipt, Request, Settings, Ticket, daemon::Daemon, events::RUN,
    program, query::Query, wait::Wait,
};
use crate::{
    Bypass, Description, Reason,
    dependencies::{Checker, Root, Sources, folders::Folders},
    environ::variable,
    observe,
    process::OnceBox,
    recipe::Recipe,
};

/// The cache, for any number of threads. It connects when first used.
pub struct Cache {
    daemon: Result<Daemon, Bypass>,
}

static GLOBAL: OnceBox<Cache> = OnceBox::new();

impl Cache {
    pub fn new(settings: Settings) -> Self {
        let client = Client::new(settings.endpoint.clone());
        // A shell gives each command line a process group. One outside the container has the id 0.
        // SAFETY: it only asks.
        let run = variable(RUN).unwrap_or_else(|| unsafe { libc::getpgrp() }.to_string().into());
        let run = clip(&run.to_string_lossy(), MAX_LABEL).to_owned();
        let (program, job) = program::names();
        Self { daemon: Ok(Daemon { client, settings, program, job, run }) }
    }

    /// The cache that the environment describes.
    pub fn global() -> &'static Self {
        let unusable = |bypass| Self { daemon: Err(bypass) };
        GLOBAL.get_or_init(|| Box::new(Settings::from_env().map_or_else(unusable, Self::new)))
    }

    /// Loads `build`'s result from the cache, waiting if somebody else is building it. Otherwise
    /// runs the build and stores its result. Any failure of the cache ends in an ordinary build.
    pub fn get_or_build<B: Build>(&self, build: &mut B) -> Built<B::Output, B::Error> {
        let built = self.load(build).unwrap_or_else(|ticket| ticket.run(build));
        if let Some(receipt) = &built.receipt {
            self.record(receipt, || build.recipe());
        }
        built
    }

    /// The first half of [`Self::get_or_build`]. [`Ticket::run`] is the second.
    pub fn load<B: Build>(&self, build: &mut B) -> Result<Built<B::Output, B::Error>, Ticket<'_>> {
        let request = Request::new(build.backend());
        let mut lookup = self.look_up_with(request, build.sources(), || build.describe());
        loop {
            match lookup {
                Lookup::Ticket(ticket) => return Err(ticket),
                Lookup::Hit(hit) => match build.load(hit.artifact()) {
                    Some(output) => {
                        let receipt = Some(hit.accept());
                        return Ok(Built { result: Ok(output), hit: true, receipt });
                    }
                    None => lookup = hit.refuse(),
                },
            }
        }
    }

    /// Looks for the build that `describe` states, waiting if somebody else is building it. Any
    /// failure of the cache gives a ticket that stores nothing.
    pub fn look_up(
        &self,
        request: Request,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        self.look_up_with(request, None, describe)
    }

    /// The same for a command, whose files under `base` may lie elsewhere for another reader. Its
    /// ticket ends with [`Ticket::store_command`].
    pub fn look_up_command(
        &self,
        mut request: Request,
        base: &Path,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        let roots = vec![Root::base(base, &|_, _| true)];
        request.folders = Some(Folders::default());
        self.look_up_with(request, Some(Sources { roots, ..Sources::default() }), describe)
    }

    fn look_up_with(
        &self,
        request: Request,
        sources: Option<Sources<'_>>,
        describe: impl FnOnce() -> Result<Description, Bypass>,
    ) -> Lookup<'_> {
        let wait = self.begin(&request);
        let prepare = || {
            let daemon = self.daemon.as_ref().map_err(Bypass::clone)?;
            if daemon.settings.skips(&request.backend) {
                return Err(Reason::Skipped.because("JITCACHE_SKIP names this backend"));
            }
            // Without a daemon, nothing need be hashed.
            daemon.client.connect().map_err(Bypass::daemon)?;
            Ok((daemon, describe()?))
        };
        let (daemon, mut description) = match prepare() {
            Ok(prepared) => prepared,
            Err(bypass) => return Lookup::Ticket(self.bypassed(wait, bypass)),
        };
        let is_fresh = request.replace || daemon.settings.mode == Mode::Rebuild;
        let mode = match (request.lease && daemon.may_write(), is_fresh) {
            (false, _) => get_request::Mode::ReadOnly,
            (true, false) => get_request::Mode::Normal,
            (true, true) => get_request::Mode::Rebuild,
        };
        if let Some(sources) = &sources {
            description.require_format(sources.key_format());
        }
        let compiler = description.watched.take();
        let former_inputs = description.former_inputs.take().map(|it| it.finish().to_bytes());
        let description = description.into_message(&request.backend);
        let roots = sources.unwrap_or_default().roots;
        let mut checker = Checker::new(description.key(), compiler, &roots);
        if let Some(folders) = request.folders.clone() {
            (checker.is_command, checker.folders) = (true, folders);
        }
        let message = GetRequest {
            description: Some(description),
            mode: mode.into(),
            former_inputs: former_inputs.unwrap_or_default(),
            program: daemon.job.clone(),
            run: daemon.run.clone(),
            name: wait.name().to_owned(),
            no_wait: request.no_wait,
            in_own_cache: request.in_own_cache,
            ..GetRequest::default()
        };
        let query = Query { daemon, request, message, checker, wait };
        if is_fresh && mode == get_request::Mode::ReadOnly {
            return Lookup::Ticket(Ticket::new(query, None, None));
        }
        Lookup::ask(query)
    }

    /// Closes the kept connections of [`Self::global`], which a leak checker would report at exit.
    pub fn disconnect_global() {
        if let Some(Ok(daemon)) = GLOBAL.get().map(|cache| &cache.daemon) {
            daemon.client.disconnect();
        }
    }

    /// False when the cache is turned off. A hook then stays out of the way.
    pub fn is_enabled(&self) -> bool {
        !self.daemon.as_ref().is_err_and(|bypass| bypass.reason() == Reason::Disabled.name())
            && !observe::is_member()
    }

    /// Whether builds of `backend` are looked up.
    pub fn serves(&self, backend: &str) -> bool {
        self.daemon.as_ref().is_ok_and(|daemon| !daemon.settings.skips(backend))
    }

    pub fn base_directory(&self) -> Option<&Path> {
        self.daemon.as_ref().ok()?.settings.base_directory.as_deref()
    }

    /// Records that a build does not go through [`Self::get_or_build`].
    pub fn bypass(&self, backend: &str, bypass: &Bypass) {
        drop(self.begin_bypass(backend, bypass.clone()));
    }

    /// The same, with the time until the ticket ends as the build's.
    pub fn begin_bypass(&self, backend: &str, bypass: Bypass) -> Ticket<'_> {
        self.bypassed(self.begin(&Request::new(backend)), bypass)
    }

    fn begin(&self, request: &Request) -> Wait {
        Wait::begin(request, self.daemon.as_ref().map_or("", |daemon| &daemon.program))
    }

    fn bypassed(&self, wait: Wait, bypass: Bypass) -> Ticket<'_> {
        match self.is_enabled() {
            true => Ticket::bypassed(self.daemon.as_ref().ok(), wait, bypass),
            false => Ticket::inert(),
        }
    }

    /// Replaces an entry with a better result of the same build, taken later.
    pub fn improve(&self, receipt: &Receipt, artifact: &Artifact) {
        if let Some(daemon) = self.writer() {
            daemon.extend(receipt, artifact);
        }
    }

    /// Stores how to repeat a build, if `jitcache run --record` asks for that.
    pub fn record(&self, receipt: &Receipt, recipe: impl FnOnce() -> Option<Recipe>) {
        if let Some(daemon) = self.writer().filter(|daemon| daemon.settings.record)
            && let Some(recipe) = recipe()
        {
            daemon.record(recipe, receipt);
        }
    }

    fn writer(&self) -> Option<&Daemon> {
        self.daemon.as_ref().ok().filter(|daemon| daemon.may_write())
    }
}
