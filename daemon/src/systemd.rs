//! Notices to the service manager. Without one, they go nowhere.

use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::time::sleep;

use crate::cache::Cache;

/// Says that the daemon serves, and keeps saying that it lives if a watchdog asks for that.
pub fn ready(cache: Arc<Cache>) {
    notify(&[NotifyState::Ready]);
    let Some(deadline) = sd_notify::watchdog_enabled() else { return };
    tokio::spawn(async move {
        loop {
            let problem = cache.problems.current().into_iter().next();
            let status = problem.map_or_else(|| "serving".into(), |p| p.cause.replace('\n', " "));
            notify(&[NotifyState::Watchdog, NotifyState::Status(&status)]);
            sleep(deadline / 3).await;
        }
    });
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "a notice did not reach the service manager");
    }
}
