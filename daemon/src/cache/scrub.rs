//! Hashes the whole store again, slowly, so that damage is found before a build needs the entry.

use std::{sync::Arc, time::Duration};

use jitcache_proto::v1::Filter;
use tokio::time::sleep;

use super::{Cache, Result};

/// The scrub keeps out of the way of the programs that started the daemon.
const FIRST_PAUSE: Duration = Duration::from_secs(600);

impl Cache {
    /// Checks every entry about once in each `period`.
    pub async fn scrub(self: Arc<Self>, period: Duration) {
        // A daemon may never live for a whole period, so each begins somewhere else.
        let mut anywhere = true;
        loop {
            sleep(FIRST_PAUSE.min(period / 10)).await;
            if let Err(error) = self.scrub_once(period, std::mem::take(&mut anywhere)).await {
                tracing::debug!(%error, "the scrub starts again");
            }
        }
    }

    async fn scrub_once(self: &Arc<Self>, period: Duration, anywhere: bool) -> Result<()> {
        self.blocking(|cache| cache.sweep()).await?;
        let mut cursor = self.cursor(Filter::default(), |_| true)?;
        if anywhere {
            cursor.skip_at_random();
        }
        loop {
            let page;
            (page, cursor) =
                self.blocking(|cache| Ok((cache.advance(&mut cursor)?, cursor))).await?;
            let Some(page) = page else { return Ok(()) };
            for stored in page {
                let share =
                    stored.slot.charge as f64 / self.bytes(|_| true).max(stored.slot.charge) as f64;
                self.blocking(move |cache| cache.verify(&stored)).await?;
                sleep(period.mul_f64(share)).await;
            }
        }
    }
}
