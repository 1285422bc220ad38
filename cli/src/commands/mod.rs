//! One module for each command.

pub mod export;
pub mod import;
pub mod inspect;
pub mod prewarm;
pub mod prune;
