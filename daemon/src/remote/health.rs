//! Keeps a bad store from stalling anybody.
//!
//! The time that applications spend on slow requests is a debt, which hits pay off with the build
//! time that they save. When it reaches the daemon's patience, or requests keep failing, the store
//! is paused. Only a probe that no application waits for ends a pause.

use std::{
    pin::pin,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use jitcache_proto::limits::clip;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Error, Result, jittered};
use crate::sync::lock;

/// A request is slow when it takes longer than this, plus its bytes' time at `RATE`.
const QUICK: Duration = Duration::from_millis(50);
const RATE: f64 = (16 << 20) as f64;
/// Time is counted in wake-ups, so that a starved or suspended daemon does not blame the store.
const STEP: Duration = Duration::from_millis(20);
/// For a request that nobody waits for.
const BACKGROUND_LIMIT: Duration = Duration::from_secs(30);
/// How long the whole debt takes to be forgotten.
const MEMORY: Duration = Duration::from_secs(300);
/// Failures in a row that cause a pause.
const MAX_FAILURES: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_ERROR: usize = 600;

/// Who waits for a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Waiter {
    Application,
    /// An application that has to wait for another node anyway. It minds only a long silence.
    Queued,
    /// Nobody, except during a flush.
    Uploader,
    Nobody,
}

struct State {
    debt: Duration,
    /// When `debt` was last brought up to date, and when it last grew.
    aged: Instant,
    charged: Instant,
    failures: u32,
    errors: u64,
    last_error: String,
}

pub struct Health {
    patience: Duration,
    state: Mutex<State>,
    paused: watch::Sender<bool>,
    flushes: AtomicUsize,
}

/// While this lives, slow uploads cost an application time.
pub struct Flushing<'a>(&'a AtomicUsize);

impl Drop for Flushing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Health {
    pub fn new(patience: Duration) -> Self {
        let (aged, charged) = (Instant::now(), Instant::now());
        let (debt, failures, errors, last_error) = Default::default();
        let state = Mutex::new(State { debt, aged, charged, failures, errors, last_error });
        Self { patience, state, paused: watch::Sender::new(false), flushes: 0.into() }
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    pub async fn paused(&self) {
        // The sender is our own, so this cannot fail.
        let _ = self.paused.subscribe().wait_for(|paused| *paused).await;
    }

    pub fn flushing(&self) -> Flushing<'_> {
        self.flushes.fetch_add(1, Relaxed);
        Flushing(&self.flushes)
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

    pub fn credit(&self, saved: Duration) {
        let mut state = lock(&self.state);
        state.debt = state.debt.saturating_sub(saved);
    }

    /// Awaits a request that moves about `bytes`, for as long as its waiter can bear.
    pub async fn watch<T>(
        &self,
        waiter: Waiter,
        bytes: usize,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let urgent = matches!(waiter, Waiter::Application | Waiter::Queued);
        let due = QUICK + Duration::from_secs_f64(bytes as f64 / RATE);
        let limit = if urgent { self.patience } else { self.patience.max(BACKGROUND_LIMIT) };
        let (mut spent, mut owed) = (Duration::ZERO, Duration::ZERO);
        let mut request = pin!(request);
        let outcome = loop {
            if urgent && self.is_paused() {
                return Err(Error::Paused(self.errors().1));
            }
            let start = Instant::now();
            let outcome = timeout(STEP, &mut request).await;
            let step = start.elapsed().min(2 * STEP);
            spent += step;
            if waiter == Waiter::Application
                || (waiter == Waiter::Uploader && self.flushes.load(Relaxed) > 0)
            {
                owed += step;
            }
            if spent > due && !owed.is_zero() {
                self.charge(std::mem::take(&mut owed));
            }
            match outcome {
                Ok(outcome) => break outcome,
                Err(_) if spent < limit || waiter == Waiter::Application => {}
                Err(_) if urgent => self.exhaust(),
                Err(_) => break Err(Error::Failed(format!("no answer within {limit:?}"))),
            }
        };
        if let Err(error) = &outcome {
            self.note(error);
        }
        // A store that only refuses uploads is still worth reading.
        if urgent {
            let mut state = lock(&self.state);
            state.failures = if outcome.is_ok() { 0 } else { state.failures + 1 };
            if state.failures >= MAX_FAILURES {
                self.pause(&state.last_error);
            }
        }
        outcome
    }

    /// Requests that are slow at the same time cost that time once.
    fn charge(&self, time: Duration) {
        self.age();
        let mut state = lock(&self.state);
        let new = time.min(state.charged.elapsed());
        (state.debt, state.charged) = (state.debt + new, Instant::now());
        let spent = state.debt >= self.patience;
        drop(state);
        if spent {
            self.exhaust();
        }
    }

    /// Returns what is left of the debt.
    fn age(&self) -> Duration {
        let mut state = lock(&self.state);
        let forgotten =
            self.patience.mul_f64(state.aged.elapsed().div_duration_f64(MEMORY).min(1.0));
        (state.debt, state.aged) = (state.debt.saturating_sub(forgotten), Instant::now());
        state.debt
    }

    fn exhaust(&self) {
        self.age();
        lock(&self.state).debt = self.patience;
        if !self.is_paused() {
            let why = format!("it is slow or silent, and has cost {:?}", self.patience);
            self.note(&Error::Failed(why.clone()));
            self.pause(&why);
        }
    }

    fn pause(&self, why: &str) {
        if !self.paused.send_replace(true) {
            tracing::warn!("the remote store is paused: {}", why.escape_debug());
        }
    }

    /// Ends each pause when `probe` shows that the store is worth another try.
    pub async fn recover<F: Future<Output = Result<()>>>(&self, probe: impl Fn() -> F) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            let idle = Instant::now();
            self.paused().await;
            if idle.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause + jittered(pause / 2)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            let start = Instant::now();
            if self.watch(Waiter::Nobody, 0, probe()).await.is_ok()
                && (start.elapsed() <= QUICK || self.age() < self.patience / 2)
            {
                // A store that is quick only for the probe must not cost all the patience again.
                let mut state = lock(&self.state);
                (state.debt, state.failures) = (state.debt.min(self.patience * 7 / 8), 0);
                self.paused.send_replace(false);
                tracing::info!("the remote store answers again");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::future::join_all;

    use super::*;

    const PATIENCE: Duration = super::super::DEFAULT_PATIENCE;
    const PROMISE: Duration = Duration::from_secs(2);

    async fn answer_after(millis: u64) -> Result<()> {
        sleep(Duration::from_millis(millis)).await;
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_store_costs_a_thousand_builds_less_than_two_seconds() {
        for latency in [51, 80, 300, 1400, 1600, 100_000] {
            let health = Health::new(PATIENCE);
            let application = async {
                let mut cost = Duration::ZERO;
                for _ in 0..1000 {
                    let start = Instant::now();
                    let _ = health.watch(Waiter::Application, 0, answer_after(latency)).await;
                    cost += start.elapsed();
                    sleep(Duration::from_millis(100)).await;
                }
                cost
            };
            tokio::select! {
                cost = application => assert!((PATIENCE..PROMISE).contains(&cost), "{cost:?}"),
                () = health.recover(|| answer_after(latency)) => unreachable!(),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn quick_requests_and_those_that_pay_off_cause_no_pause() {
        let health = Health::new(PATIENCE);
        for _ in 0..1000 {
            health.watch(Waiter::Application, 0, answer_after(45)).await.unwrap();
            health.watch(Waiter::Application, 16 << 20, answer_after(900)).await.unwrap();
            health.watch(Waiter::Queued, 0, answer_after(900)).await.unwrap();
            let together = (0..8).map(|_| health.watch(Waiter::Application, 0, answer_after(900)));
            assert!(join_all(together).await.iter().all(Result::is_ok));
            health.credit(Duration::from_secs(1));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_upload_pauses_the_store_only_during_a_flush() {
        let health = Health::new(PATIENCE);
        let upload = || health.watch::<()>(Waiter::Uploader, 5 << 20, pending());
        assert!(upload().await.is_err() && !health.is_paused());
        let (_flushing, start) = (health.flushing(), Instant::now());
        tokio::select! {
            _ = upload() => unreachable!(),
            () = health.paused() => assert!(start.elapsed() < PROMISE),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn repeated_failures_pause_the_store_until_it_answers() {
        let health = Health::new(PATIENCE);
        for _ in 0..MAX_FAILURES {
            let failure = ready(Err::<(), _>(Error::Failed("refused".into())));
            assert!(!health.is_paused());
            health.watch(Waiter::Application, 0, failure).await.unwrap_err();
        }
        assert!(health.is_paused());
        let _ = timeout(2 * SHORTEST_PAUSE, health.recover(|| answer_after(200))).await;
        assert!(!health.is_paused());
    }
}
