//! Today's programs beside those of the last release, and on what that release stored.

mod examples;
mod pairings;
mod site;
mod upgrade;
