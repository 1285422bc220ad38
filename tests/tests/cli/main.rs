//! The `jitcache` command.

mod audit;
mod doctor;
mod inspect;
mod personal;
mod prewarm;
mod reports;
mod run;
mod summary;
mod why;
