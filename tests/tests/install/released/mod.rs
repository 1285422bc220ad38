//! Today's programs beside those of the releases, and on what the releases stored.

mod examples;
mod peers;
mod site;
mod upgrade;
