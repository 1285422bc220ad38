//! Nodes that share a real MinIO, or a folder, and bundles that are carried between them.

/// Makes the tests `s3::NAME`, `file::NAME` and, for the long suite, `azure::NAME` of each
/// `fn NAME(Site)`.
macro_rules! on_each_store {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        on_each_store!(@on s3: $($(#[$attribute])* $test),*);
        on_each_store!(@on file: $($(#[$attribute])* $test),*);
        on_each_store!(@on azure: $(#[ignore = "long suite"] $test),*);
    };
    (@on $store:ident: $($(#[$attribute:meta])* $test:ident),*) => {
        mod $store {$(
            #[test]
            $(#[$attribute])*
            fn $test() {
                super::$test(jitcache_tests::need!(crate::site::Site::$store()));
            }
        )*}
    };
}

mod ahead;
mod audits;
mod azurite;
mod bundles;
mod credentials;
mod faults;
mod jobs;
mod leaks;
mod leases;
mod limits;
mod load;
mod machine;
mod nfs;
mod node;
mod prune;
mod registry;
mod revocations;
mod schedules;
mod sharing;
mod site;
mod trust;
