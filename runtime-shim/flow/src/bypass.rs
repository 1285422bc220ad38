//! Why a build is left uncached.

use std::{fmt, time::Duration};

use jitcache_client::Error;
use jitcache_proto::{
    limits::{MAX_TEXT, clip},
    v1,
};

/// Why a build is not cached.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {detail}")]
pub struct Bypass {
    reason: &'static str,
    detail: String,
}

impl Bypass {
    /// `reason` is the kind of cause, in lower case with hyphens, and is counted. `detail` names
    /// the option, path or extension, for people.
    pub fn new(reason: &'static str, detail: impl fmt::Display) -> Self {
        Self { reason, detail: clip(&detail.to_string(), MAX_TEXT).to_owned() }
    }

    /// Whether the daemon takes `text` as a reason.
    pub fn is_reason(text: &str) -> bool {
        v1::Bypass { reason: text.to_owned(), ..v1::Bypass::default() }.validate().is_ok()
    }

    pub fn reason(&self) -> &'static str {
        self.reason
    }

    pub(crate) fn daemon(error: Error) -> Self {
        let reason = match error {
            Error::Unreachable { .. } => Reason::NoDaemon,
            Error::Silent(_) => Reason::SilentDaemon,
            Error::Incompatible => Reason::IncompatibleDaemon,
            Error::Untrusted { .. } => Reason::UntrustedDaemon,
            Error::Endpoint(_) | Error::Credentials { .. } => Reason::BadSetting,
            _ => Reason::DaemonError,
        };
        reason.because(error)
    }

    pub(crate) fn detail(&self) -> &str {
        &self.detail
    }

    pub(crate) fn to_message(&self, build_time: Duration) -> v1::Bypass {
        let micros = build_time.as_micros() as u64;
        v1::Bypass { reason: self.reason.to_owned(), detail: self.detail.clone(), micros }
    }
}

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
    AlreadyNative "already-native",
    AlwaysRebuilds "always-rebuilds",
    BadRequest "bad-request",
    BadSetting "bad-setting",
    Contention "contention",
    CustomCode "custom-code",
    DaemonError "daemon-error",
    Disabled "disabled",
    FilesChanged "files-changed",
    FilesUnknown "files-unknown",
    GlobalVariables "global-variables",
    HiddenInput "hidden-input",
    HoldsAPath "holds-a-path",
    HostCallback "host-callback",
    IncompatibleDaemon "incompatible-daemon",
    JitOption "jit-option",
    JitOverride "jit-override",
    MixedGpus "mixed-gpus",
    ModifiedFramework "modified-framework",
    NativeBinary "native-binary",
    NoBinary "no-binary",
    NoDaemon "no-daemon",
    NotAKernel "not-a-kernel",
    NotSerializable "not-serializable",
    NotServed "not-served",
    PathInOutput "path-in-output",
    PythonError "python-error",
    RanksCompileTogether "ranks-compile-together",
    ReadOnlyFolder "read-only-folder",
    Rebuild "rebuild",
    RelocatableCode "relocatable-code",
    Sanitizer "sanitizer",
    SideEffect "side-effect",
    SilentDaemon "silent-daemon",
    Skipped "skipped",
    TimeMacro "time-macro",
    TooManyFiles "too-many-files",
    TooManyVariants "too-many-variants",
    TurnedOff "turned-off",
    UncachedInput "uncached-input",
    UnknownCompiler "unknown-compiler",
    UnknownConstant "unknown-constant",
    UnknownDevice "unknown-device",
    UnknownExtension "unknown-extension",
    UnknownImage "unknown-image",
    UnknownInput "unknown-input",
    UnknownRelease "unknown-release",
    Unobserved "unobserved",
    UnsupportedRelease "unsupported-release",
    UntrustedDaemon "untrusted-daemon",
    VendorCache "vendor-cache",
}

impl Reason {
    /// `detail` names the option, path or extension, for people.
    pub fn because(self, detail: impl fmt::Display) -> Bypass {
        Bypass::new(self.name(), detail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_explains_each() {
        let manual = include_str!("../../../docs/key.md");
        for reason in Reason::ALL.iter().filter(|it| **it != Reason::Disabled) {
            assert!(manual.contains(&format!("`{}`", reason.name())), "{reason:?}");
        }
    }
}
