//! Hashes the whole store again, slowly, so that damage is found before a build needs the entry.

use std::{sync::Arc, time::Duration};

use jitcache_proto::v1::Filter;
use tokio::time::sleep;

use super::{
    catalog::Catalog,
    error::{Result, blocking},
};

/// The scrub keeps out of the way of the programs that started the daemon.
const FIRST_PAUSE: Duration = Duration::from_secs(600);

/// Checks every entry about once in each `period`.
pub async fn scrub(catalog: Arc<Catalog>, period: Duration) {
    // A daemon may never live for a whole period, so each begins somewhere else.
    let mut anywhere = true;
    loop {
        sleep(FIRST_PAUSE.min(period / 10)).await;
        if let Err(error) = scrub_once(&catalog, period, std::mem::take(&mut anywhere)).await {
            tracing::debug!(%error, "the scrub starts again");
        }
    }
}

async fn scrub_once(catalog: &Arc<Catalog>, period: Duration, anywhere: bool) -> Result<()> {
    let sweeper = catalog.clone();
    blocking(move || sweeper.sweep()).await?;
    let mut cursor = catalog.cursor(Filter::default(), |_| true)?;
    if anywhere {
        cursor.skip_at_random();
    }
    loop {
        let walker = catalog.clone();
        let (page, next) = blocking(move || Ok((walker.advance(&mut cursor)?, cursor))).await?;
        let Some(page) = page else { return Ok(()) };
        cursor = next;
        for stored in page {
            let (catalog, size) = (catalog.clone(), stored.slot.charge);
            let share = size as f64 / catalog.bytes(|_| true).max(size) as f64;
            blocking(move || catalog.verify(&stored)).await?;
            sleep(period.mul_f64(share)).await;
        }
    }
}
