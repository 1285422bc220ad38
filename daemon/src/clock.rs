//! The time of day, as entries and reports hold it.

use std::time::SystemTime;

pub fn now_seconds() -> u64 {
    now_micros() / 1_000_000
}

pub fn now_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64)
}
