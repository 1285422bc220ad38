//! One module for each command.

pub mod clear;
pub mod doctor;
pub mod env;
pub mod export;
pub mod import;
pub mod inspect;
pub mod ls;
pub mod manual;
pub mod prewarm;
pub mod prune;
pub mod rm;
pub mod run;
pub mod show;
pub mod start;
pub mod stats;
pub mod stop;
pub mod usage;
pub mod verify;
pub mod why;
