//! Why jitcache's own backends leave a build uncached.

use std::fmt;

use crate::Bypass;

macro_rules! reasons {
    ($($reason:ident $name:literal,)*) => {
        /// `docs/key.md` says what each means.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $($reason,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason,)*];

            /// As summaries and `jitcache why` give it.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$reason => $name,)*
                }
            }
        }
    };
}

reasons! {
    TimeMacro "time-macro",
    Unobserved "unobserved",
    VendorCache "vendor-cache",
    FilesUnknown "files-unknown",
    FilesChanged "files-changed",
    TooManyFiles "too-many-files",
    SideEffect "side-effect",
    UnknownCompiler "unknown-compiler",
    AlwaysRebuilds "always-rebuilds",
}

impl Reason {
    /// `detail` names the option, path or extension, for people.
    pub fn because(self, detail: impl fmt::Display) -> Bypass {
        Bypass::new(self.name(), detail)
    }
}
