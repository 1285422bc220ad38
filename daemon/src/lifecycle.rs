//! When the daemon stops, and what it finishes first.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// How long builds and transfers that are under way get to finish.
const DRAIN: Duration = Duration::from_secs(5);
/// How many times the daemon looks for activity during its idle time.
const IDLE_STEPS: u32 = 8;

#[derive(Default)]
pub struct Lifecycle {
    work: TaskTracker,
    active: AtomicBool,
    stopping: CancellationToken,
}

impl Lifecycle {
    /// Runs a task that keeps the daemon from being idle, and that a stop waits for.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.work.spawn(work);
    }

    pub fn note_request(&self) {
        self.active.store(true, Ordering::Relaxed);
    }

    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub async fn stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// Returns once there has been no request and no work for `time`.
    pub async fn idle(&self, time: Duration) {
        let mut quiet_steps = 0;
        while quiet_steps < IDLE_STEPS {
            let working = !self.work.is_empty();
            sleep(time / IDLE_STEPS).await;
            let active = self.active.swap(false, Ordering::Relaxed);
            quiet_steps = if active || working { 0 } else { quiet_steps + 1 };
        }
    }

    pub async fn drain(&self) {
        self.stop();
        self.work.close();
        if timeout(DRAIN, self.work.wait()).await.is_err() {
            tracing::warn!(requests = self.work.len(), "stopping with requests unfinished");
        }
    }
}
