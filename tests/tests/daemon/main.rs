//! The real `jitcached`, driven over gRPC by a stock tonic client.

mod client;
mod contract;
mod crashes;
mod damage;
mod faults;
mod leases;
mod limits;
mod network;
mod observing;
mod process;
mod resource_limits;
mod site;
mod systemd;
mod users;
