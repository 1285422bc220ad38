//! The second step: what becomes of a real build.

use std::{
    mem,
    path::Path,
    process,
    time::{Duration, Instant},
};

use jitcache_client::{Artifact, Lease};
use jitcache_proto::v1::{Dependency, Timing};

use super::{
    Build, Built, Receipt, Verdict,
    daemon::Daemon,
    events::{Event, Outcome, ShortKey},
    query::{Entry, Query},
    wait::Wait,
};
use crate::{
    Bypass, Observations, Reason,
    dependencies::{Checker, Root, Sources},
    observe::{self, Trace},
};

/// Leave to build. Others who want the same result wait until it ends, is dropped or passes its
/// deadline. It may end on any thread, and is void in a forked child.
#[must_use]
pub struct Ticket<'c> {
    state: State<'c>,
    process: u32,
}

enum State<'c> {
    /// The cache is not in use, or the ticket has ended.
    Inert,
    Busy,
    /// It is reported at the ticket's end, with the build's time.
    Bypassed(Option<&'c Daemon>, Box<Wait>, Bypass),
    Live(Box<Live<'c>>),
}

struct Live<'c> {
    query: Query<'c>,
    lease: Option<Lease>,
    /// The hit that this build is compared with.
    audited: Option<Entry>,
    build_time: Option<Duration>,
    ahead_time: Duration,
}

/// What a build left, and what it depends on. A process that stores nothing takes no artifact.
type Captured = (Option<Artifact>, Vec<Dependency>);

impl<'c> Ticket<'c> {
    fn of(state: State<'c>) -> Self {
        Self { state, process: process::id() }
    }

    pub(crate) fn inert() -> Self {
        Self::of(State::Inert)
    }

    pub(crate) fn busy() -> Self {
        Self::of(State::Busy)
    }

    pub(crate) fn bypassed(daemon: Option<&'c Daemon>, wait: Wait, bypass: Bypass) -> Self {
        Self::of(State::Bypassed(daemon, wait.into(), bypass))
    }

    pub(crate) fn new(query: Query<'c>, lease: Option<Lease>, audited: Option<Entry>) -> Self {
        if let Some((lease, deadline)) = lease.as_ref().zip(query.request.deadline) {
            lease.end_after(deadline);
        }
        let live = Live { query, lease, audited, build_time: None, ahead_time: Duration::ZERO };
        Self::of(State::Live(live.into()))
    }

    fn live(&self) -> Option<&Live<'c>> {
        match &self.state {
            State::Live(live) if self.process == process::id() => Some(live),
            _ => None,
        }
    }

    fn take(&mut self) -> Option<Box<Live<'c>>> {
        match mem::replace(&mut self.state, State::Inert) {
            // Its thread and its locks are the parent's.
            state if self.process != process::id() => mem::forget(state),
            State::Live(live) => return Some(live),
            State::Bypassed(daemon, wait, bypass) => {
                let time = wait.build_time();
                wait.announce_bypass(&bypass, time);
                daemon.inspect(|daemon| daemon.report(wait.backend(), &bypass, time));
            }
            State::Inert | State::Busy => {}
        }
        None
    }

    /// Whether somebody else is building it, for a request with [`crate::Request::no_wait`].
    pub fn is_busy(&self) -> bool {
        matches!(self.state, State::Busy)
    }

    fn checker(&self) -> Option<&Checker> {
        self.live().map(|live| &live.query.checker)
    }

    /// Whether an artifact would be stored or compared. If not, it need not be made.
    pub fn wants_artifact(&self) -> bool {
        self.live().is_some_and(|live| live.query.daemon.may_write())
    }

    /// Whether there was a hit, which this build is to be compared with.
    pub fn is_audit(&self) -> bool {
        self.audited().is_some()
    }

    /// That hit.
    pub fn audited(&self) -> Option<&Artifact> {
        Some(&self.live()?.audited.as_ref()?.hit.artifact)
    }

    /// For a command, once it has forked. A process that ever had a second thread takes locks in
    /// `getc` and `malloc`, and so does its fork: that would slow the compiler down.
    pub fn start_renewing(&mut self) {
        if let State::Live(live) = &mut self.state {
            _ = live.lease.as_mut().map(Lease::start_renewing);
        }
    }

    /// How long the build took. Otherwise it is the time since the lookup.
    pub fn set_build_time(&mut self, time: Duration) {
        if let State::Live(live) = &mut self.state {
            live.build_time = Some(time);
        }
    }

    /// How much longer the build would have taken, had nothing within it been compiled ahead.
    pub fn set_ahead_time(&mut self, time: Duration) {
        if let State::Live(live) = &mut self.state {
            live.ahead_time = time;
        }
    }

    /// Stores the result of the build, which read what `observations` lists. An audit counts it as
    /// unjudged unless it equals the hit.
    pub fn store(self, artifact: Artifact, observations: Observations) -> Option<Receipt> {
        self.store_judging(artifact, observations, Verdict::unless_equal)
    }

    /// As [`Self::store`]. In an audit, `judge` compares the cached artifact with the fresh one.
    pub fn store_judging(
        self,
        artifact: Artifact,
        observations: Observations,
        judge: impl FnOnce(&Artifact, &Artifact) -> Verdict,
    ) -> Option<Receipt> {
        self.store_command(artifact, observations, None, judge)
    }

    /// As [`Self::store_judging`], with the lookup's base folder and whether the code may hold its path.
    pub fn store_command(
        self,
        artifact: Artifact,
        observations: Observations,
        base: Option<(&Path, bool)>,
        judge: impl FnOnce(&Artifact, &Artifact) -> Verdict,
    ) -> Option<Receipt> {
        let may_be_in = |_: &Artifact, _| base.is_some_and(|base| base.1);
        let roots = Vec::from_iter(base.map(|base| Root::base(base.0, &may_be_in)));
        let (checker, sources) = (self.checker()?, Sources { roots, ..Sources::default() });
        let listed = observations
            .confirm()
            .and_then(|()| checker.list(&observations, &sources, Some(&artifact)));
        self.finish(listed.map(|dependencies| (Some(artifact), dependencies)), judge)
    }

    /// Runs `build`, observes it, and stores its result.
    pub fn run<B: Build>(self, build: &mut B) -> Built<B::Output, B::Error> {
        Self::run_together(vec![(self, build)]).pop().expect("a result for each ticket")
    }

    /// As [`Self::run`], where one real build serves several keys. All the `build` calls are
    /// observed as one.
    pub fn run_together<B: Build>(
        mut each: Vec<(Self, &mut B)>,
    ) -> Vec<Built<B::Output, B::Error>> {
        let trace = each.iter().find_map(|(ticket, build)| {
            Trace::new(ticket.checker()?.compiler.clone(), build.sources())
        });
        // An observed build goes past the driver's own cache, which only a stored one is worth.
        let is_unseen = trace.is_some() && !each.iter().any(|it| it.0.wants_artifact());
        let mut build_all = || {
            let start = Instant::now();
            (each.iter_mut().map(|it| it.1.build()).collect::<Vec<_>>(), start.elapsed())
        };
        let ((results, time), seen) = match trace.filter(|_| !is_unseen) {
            Some(trace) => observe::watch(trace, build_all),
            None => (build_all(), Observations::new()),
        };
        let finish = |((mut ticket, build), result): ((Self, &mut B), Result<_, _>)| {
            ticket.set_build_time(time);
            let receipt = match &result {
                Ok(output) => ticket.capture(build, output, &seen).filter(|_| !is_unseen),
                Err(_) => {
                    ticket.fail();
                    None
                }
            };
            Built { result, hit: false, receipt }
        };
        each.into_iter().zip(results).map(finish).collect()
    }

    fn capture<B: Build>(
        self,
        build: &mut B,
        output: &B::Output,
        seen: &Observations,
    ) -> Option<Receipt> {
        let checker = self.checker()?;
        let captured = seen.confirm().and_then(|()| {
            let artifact = self.wants_artifact().then(|| build.capture(output)).transpose()?;
            let listed =
                checker.list(seen, &build.sources().unwrap_or_default(), artifact.as_ref())?;
            Ok((artifact, listed))
        });
        self.finish(captured, |cached, fresh| build.judge(cached, fresh))
    }

    /// Says that the build succeeded, and why it cannot be cached.
    pub fn bypass(self, bypass: Bypass) {
        self.finish(Err(bypass), Verdict::unless_equal);
    }

    /// Says that the build failed. Those who waited all build, and each sees the failure.
    pub fn fail(mut self) {
        let Some(mut live) = self.take() else { return };
        if let Some(entry) = live.audited.take() {
            // The cause may lie outside the code, as a lack of memory does.
            live.query.report_audit(&entry.hit, &Verdict::Unjudged, live.build_time());
            return;
        }
        let event = Event { reason: Some("build-failed".to_owned()), ..live.miss() };
        _ = live.lease.map(|lease| lease.release(None));
        let description = live.query.message.description.unwrap_or_default();
        event.publish(format_args!("{}: the build failed", ShortKey(&description)));
    }

    fn finish(
        mut self,
        captured: Result<Captured, Bypass>,
        judge: impl FnOnce(&Artifact, &Artifact) -> Verdict,
    ) -> Option<Receipt> {
        let mut live = self.take()?;
        live.build_time = Some(live.build_time());
        let captured = captured.and_then(|captured| match &captured.0 {
            Some(artifact) if artifact.binary().is_empty() => {
                Err(Reason::NoBinary.because("the driver returned an empty binary"))
            }
            _ => Ok(captured),
        });
        match (live.audited.take(), captured) {
            (Some(entry), captured) => Some(live.audit(entry, captured.ok(), judge)),
            (None, Ok(captured)) => Some(live.store(captured)),
            (None, Err(bypass)) => {
                let (Query { daemon, wait, .. }, time) = (&live.query, live.build_time());
                match live.lease {
                    Some(lease) => _ = lease.release(Some(bypass.to_message(time))),
                    None => daemon.report(wait.backend(), &bypass, time),
                }
                wait.announce_bypass(&bypass, time);
                None
            }
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

impl Live<'_> {
    fn build_time(&self) -> Duration {
        self.build_time.unwrap_or_else(|| self.query.wait.build_time())
    }

    fn miss(&self) -> Event {
        let build_micros = self.build_time().as_micros() as u64;
        Event { build_micros, ..self.query.event(Outcome::Miss) }
    }

    fn receipt(&self, dependencies: Vec<Dependency>) -> Receipt {
        let description = self.query.message.description.clone().unwrap_or_default();
        let (span, ahead) = match self.query.request.ahead {
            true => (Duration::ZERO, self.build_time()),
            false => (self.query.wait.build_time().max(self.build_time()), self.ahead_time),
        };
        let timing =
            Timing { span_micros: span.as_micros() as u64, ahead_micros: ahead.as_micros() as u64 };
        Receipt { description, dependencies, build_time: self.build_time(), timing }
    }

    fn store(self, (artifact, dependencies): Captured) -> Receipt {
        let (receipt, event, daemon) = (self.receipt(dependencies), self.miss(), self.query.daemon);
        let stored = artifact.filter(|_| daemon.may_write()).map_or(Ok(0), |artifact| {
            let entry = daemon.entry(&receipt, &artifact);
            match self.lease {
                Some(lease) => lease.put(entry, &artifact),
                None => daemon.client.put(entry, &artifact),
            }
            .map(|()| artifact.size())
        });
        let key = ShortKey(&receipt.description);
        match stored {
            Ok(bytes) => Event { bytes, ..event }.publish(key),
            Err(error) => Event { reason: Some("not-stored".to_owned()), ..event }
                .publish(format_args!("{key}: not stored: {error}")),
        }
        receipt
    }

    fn audit(
        self,
        Entry { hit, dependencies }: Entry,
        captured: Option<Captured>,
        judge: impl FnOnce(&Artifact, &Artifact) -> Verdict,
    ) -> Receipt {
        let fresh = captured.and_then(|(artifact, listed)| Some((artifact?, listed)));
        let verdict = fresh.as_ref().map_or(Verdict::Unjudged, |it| judge(&hit.artifact, &it.0));
        self.query.report_audit(&hit, &verdict, self.build_time());
        let (Verdict::Mismatch(_), Some((artifact, listed))) = (verdict, fresh) else {
            return self.receipt(dependencies);
        };
        let receipt = self.receipt(listed);
        self.query.daemon.put(&receipt, &artifact);
        receipt
    }
}
