//! Values that are written the same way in a flag and in the file.

use std::{
    ffi::CString,
    fmt,
    marker::PhantomData,
    mem::MaybeUninit,
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    ptr,
    str::FromStr,
    time::Duration,
};

use jitcache_proto::written;
use serde::{Deserialize, Deserializer, de};

/// Reads each of these types from a string in the file, as it is read from a flag.
macro_rules! deserialize_from_str {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                source.deserialize_str(Parse(PhantomData))
            }
        }
    )*};
}

deserialize_from_str!(Address, Endpoint, Group, Period);

/// An error from within a visitor has the line of its own value, and not that of its array.
struct Parse<T>(PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim().parse().map_err(E::custom)
    }
}

/// `HOST:PORT`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = text.to_socket_addrs().map_err(|e| format!("{text:?} is not HOST:PORT: {e}"));
        found?.next().map(Self).ok_or_else(|| format!("{text:?} has no address"))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Unix(PathBuf),
    Tcp { address: SocketAddr, tls: bool },
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match (scheme, rest.strip_prefix("//").unwrap_or(rest)) {
            ("unix", path) if !path.is_empty() => Ok(Self::Unix(path.into())),
            ("https" | "http", address) => Ok(Self::Tcp {
                address: address.trim_end_matches('/').parse::<Address>()?.0,
                tls: scheme == "https",
            }),
            _ => Err(format!("{text:?} is not unix:PATH, https://HOST:PORT or http://HOST:PORT")),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => {
                write!(f, "unix:{}", std::path::absolute(path).unwrap_or_default().display())
            }
            Self::Tcp { address, tls: true } => write!(f, "https://{address}"),
            Self::Tcp { address, tls: false } => write!(f, "http://{address}"),
        }
    }
}

/// A group's id, from its name or its number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group(pub u32);

impl FromStr for Group {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = text.parse().ok().or_else(|| group_named(&CString::new(text).ok()?));
        id.map(Self).ok_or_else(|| format!("there is no group {text:?}; give its name or number"))
    }
}

fn group_named(name: &CString) -> Option<u32> {
    // The buffer takes every member's name, and a site's group can have many thousands.
    let (mut group, mut text, mut found) =
        (MaybeUninit::uninit(), vec![0; 8 << 20], ptr::null_mut());
    // SAFETY: the buffers are as large as stated, and `found` is null or points into them.
    unsafe {
        let (buffer, size) = (text.as_mut_ptr(), text.len());
        libc::getgrnam_r(name.as_ptr(), group.as_mut_ptr(), buffer, size, &mut found);
        found.as_ref().map(|group| group.gr_gid)
    }
}

/// A length of time that is not zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
            Ok(time) => Ok(Self(time)),
            Err(error) => Err(format!("{text:?} is not a time such as 90s or 2h: {error}")),
        }
    }
}

/// A number of bytes that is not zero.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match written::size(text)? {
            0 => Err("the size must be more than zero".into()),
            bytes => Ok(Self(bytes)),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(source)? {
            toml::Value::String(text) => text,
            number => number.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}
