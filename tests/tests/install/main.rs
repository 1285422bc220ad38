//! Installing, upgrading, and turning jitcache on for a site.

mod aarch64;
mod manual;
mod packages;
mod released;
mod site;
