//! The time of day, as entries and reports hold it.

use std::time::SystemTime;

pub fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
