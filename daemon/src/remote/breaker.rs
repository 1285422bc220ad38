//! A circuit breaker: it measures the store, and keeps a bad one from stalling anybody.
//!
//! The store is paused when it leaves an application without an answer for the daemon's patience,
//! or when requests keep failing. Only a probe that no application waits for ends a pause.

use std::{pin::pin, sync::Mutex, time::Duration};

use jitcache_proto::limits::clip;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::error::{Error, Result};
use crate::sync::lock;

/// Leaves room for the rest within the promised 2 seconds.
pub const DEFAULT_PATIENCE: Duration = Duration::from_millis(1200);
/// A request gets this many bytes a second on top of its limit.
const RATE: f64 = (4 << 20) as f64;
/// A request that moves less measures the store's latency.
const SMALL: usize = 64 << 10;
/// Time is counted in wake-ups, so that a starved or suspended daemon does not blame the store.
const STEP: Duration = Duration::from_millis(20);
/// For a request that nobody waits for.
const BACKGROUND_LIMIT: Duration = Duration::from_secs(20);
/// The least that a store under suspicion is given.
const SHORT_LIMIT: Duration = Duration::from_millis(250);
/// Failures in a row that cause a pause.
const MAX_FAILURES: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(12);
const MAX_ERROR: usize = 600;

/// Who waits for a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    Application,
    /// Nobody, except during a flush.
    Uploader,
    Nobody,
}

#[derive(Default)]
struct State {
    latency: Option<Duration>,
    /// From a pause until an application's request succeeds.
    is_suspect: bool,
    failures: u32,
    /// An uploader's requests that have succeeded, and its large ones under way.
    progress: u64,
    transfers: u32,
    errors: u64,
    last_error: String,
}

pub struct CircuitBreaker {
    patience: Duration,
    state: Mutex<State>,
    paused: watch::Sender<bool>,
}

struct Transfer<'a>(&'a CircuitBreaker);

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).transfers -= 1;
    }
}

impl CircuitBreaker {
    pub fn new(patience: Duration) -> Self {
        Self { patience, state: Mutex::default(), paused: watch::Sender::new(false) }
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    /// The time of a small request. Zero until one has been made.
    pub fn latency(&self) -> Duration {
        lock(&self.state).latency.unwrap_or_default()
    }

    /// How many there have been, and the last.
    pub fn errors(&self) -> (u64, String) {
        let state = lock(&self.state);
        (state.errors, state.last_error.clone())
    }

    pub fn note(&self, error: &Error) {
        tracing::debug!(%error, "a request to the remote store failed");
        let mut state = lock(&self.state);
        state.errors += 1;
        state.last_error = clip(&error.to_string(), MAX_ERROR).into();
    }

    /// Awaits a request that moves about `bytes`, for as long as its waiter can bear.
    pub async fn watch<T>(
        &self,
        waiter: Waiter,
        bytes: usize,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let urgent = waiter == Waiter::Application;
        let limit = if urgent { self.limit() } else { self.patience.max(BACKGROUND_LIMIT) };
        let limit = limit + Duration::from_secs_f64(bytes as f64 / RATE);
        let _transfer = (waiter == Waiter::Uploader && bytes > SMALL).then(|| {
            lock(&self.state).transfers += 1;
            Transfer(self)
        });
        let (mut spent, mut request) = (Duration::ZERO, pin!(request));
        let outcome = loop {
            if urgent && self.is_paused() {
                return Err(Error::Paused(self.errors().1));
            }
            let start = Instant::now();
            let outcome = timeout(STEP, &mut request).await;
            spent += start.elapsed().min(2 * STEP);
            match outcome {
                Ok(outcome) => break outcome,
                Err(_) if spent < limit => {}
                Err(_) => break Err(Error::Failed(format!("no answer within {limit:.1?}"))),
            }
        };
        if let Err(error) = &outcome {
            self.note(error);
        }
        let mut state = lock(&self.state);
        if outcome.is_ok() {
            state.progress += u64::from(waiter == Waiter::Uploader);
            if bytes <= SMALL && spent < self.patience {
                // One straggler says less about the next request than one quick answer does.
                let old = state.latency.unwrap_or(spent);
                let weight = if spent < old { 2 } else { 8 };
                state.latency = Some((old * (weight - 1) + spent) / weight);
            }
        }
        // A store that only refuses uploads is still worth reading.
        if urgent && outcome.is_ok() {
            (state.failures, state.is_suspect) = (0, false);
        } else if urgent {
            state.failures += 1;
            if state.failures >= MAX_FAILURES || spent >= limit {
                state.is_suspect = true;
                if !self.paused.send_replace(true) {
                    let why = state.last_error.escape_debug();
                    tracing::warn!("the remote store is paused: {why}");
                }
            }
        }
        outcome
    }

    /// A store that has cost the whole patience once does not get to do so again.
    fn limit(&self) -> Duration {
        let state = lock(&self.state);
        let short = SHORT_LIMIT.max(state.latency.unwrap_or_default() * 5 / 2);
        if state.is_suspect { short.min(self.patience) } else { self.patience }
    }

    /// Returns when uploads have stopped getting on. A large transfer shows no progress until it
    /// ends, so meanwhile `probe` asks whether the store is there.
    pub async fn stalled<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) {
        let silence = async {
            let mut left = self.limit();
            let mut seen = lock(&self.state).progress;
            while !left.is_zero() {
                sleep(STEP).await;
                let progress = lock(&self.state).progress;
                left = if progress == seen { left.saturating_sub(STEP) } else { self.patience };
                seen = progress;
            }
        };
        let probes = async {
            loop {
                sleep(SHORT_LIMIT).await;
                if lock(&self.state).transfers > 0 {
                    let _ = self.watch(Waiter::Uploader, 0, probe()).await;
                }
            }
        };
        tokio::select! { () = silence => {}, _ = probes => {} }
    }

    /// Ends each pause when `probe` shows that the store is worth another try.
    pub async fn recover<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let idle = Instant::now();
            // The sender is our own, so this cannot fail.
            let _ = self.paused.subscribe().wait_for(|paused| *paused).await;
            if idle.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause + jittered(pause / 2)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            let start = Instant::now();
            if let Ok(Ok(())) = timeout(self.patience, probe()).await {
                let mut state = lock(&self.state);
                (state.latency, state.failures) = (Some(start.elapsed()), 0);
                self.paused.send_replace(false);
                tracing::info!("the remote store answers again");
            }
        }
    }
}

/// Between half of `time` and all of it, so that nodes fall out of step.
pub fn jittered(time: Duration) -> Duration {
    time.mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    const PATIENCE: Duration = DEFAULT_PATIENCE;
    const PROMISE: Duration = Duration::from_secs(2);

    async fn answer_after(millis: u64) -> Result<()> {
        sleep(Duration::from_millis(millis)).await;
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_frozen_store_costs_a_thousand_builds_and_their_flush_under_two_seconds() {
        let breaker = CircuitBreaker::new(PATIENCE);
        breaker.watch(Waiter::Application, 0, answer_after(200)).await.unwrap();
        let job = async {
            let start = Instant::now();
            for _ in 0..1000 {
                breaker.watch::<()>(Waiter::Application, 0, pending()).await.unwrap_err();
                sleep(Duration::from_millis(100)).await;
            }
            breaker.stalled(pending).await;
            start.elapsed() - Duration::from_secs(100)
        };
        tokio::select! {
            cost = job => assert!((PATIENCE..PROMISE).contains(&cost), "{cost:?}"),
            () = breaker.recover(pending) => unreachable!(),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_distant_store_is_measured_and_not_paused() {
        let breaker = CircuitBreaker::new(PATIENCE);
        for _ in 0..1000 {
            breaker.watch(Waiter::Application, 0, answer_after(400)).await.unwrap();
            breaker.watch(Waiter::Application, 16 << 20, answer_after(3000)).await.unwrap();
        }
        assert!((390..420).contains(&breaker.latency().as_millis()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_transfer_is_a_stall_only_if_the_store_is_silent() {
        let breaker = CircuitBreaker::new(PATIENCE);
        let upload = || breaker.watch(Waiter::Uploader, 5 << 20, answer_after(10_000));
        tokio::select! {
            done = upload() => done.unwrap(),
            () = breaker.stalled(|| answer_after(200)) => panic!("it was given up"),
        }
        let start = Instant::now();
        tokio::select! {
            _ = upload() => panic!("it was waited for"),
            () = breaker.stalled(pending) => assert!(start.elapsed() < PROMISE),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn repeated_failures_pause_the_store_until_soon_after_it_answers() {
        let breaker = CircuitBreaker::new(PATIENCE);
        let failure = || ready(Err::<(), _>(Error::Failed("refused".into())));
        for _ in 0..MAX_FAILURES {
            assert!(!breaker.is_paused());
            breaker.watch(Waiter::Application, 0, failure()).await.unwrap_err();
        }
        let back = Instant::now() + Duration::from_secs(1000);
        let probe = || async { if Instant::now() < back { pending().await } else { Ok(()) } };
        let watcher = async {
            while breaker.is_paused() {
                sleep(STEP).await;
            }
        };
        tokio::select! { () = watcher => {}, () = breaker.recover(probe) => unreachable!() }
        assert!(Instant::now() >= back && back.elapsed() < Duration::from_secs(20));
    }
}
