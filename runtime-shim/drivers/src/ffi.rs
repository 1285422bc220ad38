//! What all of the vendors' C APIs need.

use std::{
    ffi::{CStr, CString, OsStr, c_char, c_int, c_void},
    mem, ptr, slice,
};

/// Every API here returns 0 for success.
pub type Status = c_int;
pub const SUCCESS: Status = 0;
/// One of a library's objects.
pub type Handle = *mut c_void;
/// The address of a function.
pub type Address = *const c_void;
pub type Strings = *const *const c_char;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{name} is not on the library path, or does not load: {cause}")]
    NoLibrary { name: String, cause: String },
    #[error("the library has no {0}")]
    NoFunction(String),
    #[error("{0} returned {status}", status = spelled(.0, *.1))]
    Failed(&'static str, Status),
}

/// A status as in the API's header, where a user looks it up.
fn spelled(function: &str, status: Status) -> String {
    if function.starts_with("ze") { format!("{status:#x}") } else { status.to_string() }
}

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
}

/// As [`check`], for a failure that a person is to read.
pub fn checked(function: &'static str, status: Status) -> Result<(), Error> {
    check(status).map_err(|status| Error::Failed(function, status))
}

/// Where an API's functions are looked up. They stay loaded for good.
pub trait Symbols {
    fn address(&self, name: &CStr) -> Option<Address>;

    /// # Safety
    /// `F` is a pointer to the kind of function that `name` is.
    unsafe fn find<F: Copy>(&self, name: &str) -> Result<F, Error> {
        let address = CString::new(name).ok().and_then(|name| self.address(&name));
        // SAFETY: the caller's promise.
        Ok(unsafe { function(address.ok_or_else(|| Error::NoFunction(name.into()))?) })
    }
}

/// A library, opened as an application opens it. It is never unloaded, which few drivers survive.
pub struct Opened(&'static libloading::Library);

impl Opened {
    /// The first of `names` that loads. The error is about the first.
    pub fn first_of(names: &[impl AsRef<OsStr>]) -> Result<Self, Error> {
        let mut first = None;
        for name in names.iter().map(AsRef::as_ref) {
            // SAFETY: a vendor's library runs its initializers, as in any program that uses it.
            match unsafe { libloading::Library::new(name) } {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(cause) => {
                    _ = first.get_or_insert((name.display().to_string(), cause.to_string()))
                }
            }
        }
        let (name, cause) = first.unwrap_or_default();
        Err(Error::NoLibrary { name, cause })
    }
}

impl Symbols for Opened {
    fn address(&self, name: &CStr) -> Option<Address> {
        // SAFETY: any symbol has an address.
        unsafe { self.0.get::<Address>(name.to_bytes_with_nul()) }.ok().map(|found| *found)
    }
}

/// Declares a table of functions that return a [`Status`], and `of`, which fills it.
macro_rules! functions {
    ($(#[$about:meta])* $table:ident { $($field:ident: $name:ident($($type:ty),*);)* }) => {
        $(#[$about])*
        pub struct $table {
            $(pub $field: unsafe extern "C" fn($($type),*) -> $crate::ffi::Status,)*
        }

        impl $table {
            pub fn of(library: &impl $crate::ffi::Symbols) -> Result<Self, $crate::ffi::Error> {
                // SAFETY: each type is that of the function of its name.
                Ok(unsafe { Self { $($field: library.find(stringify!($name))?,)* } })
            }
        }
    };
}
pub(crate) use functions;

/// # Safety
/// `F` is a pointer to the kind of function at `address`.
pub unsafe fn function<F: Copy>(address: Address) -> F {
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&address) }
}

/// The two functions that give an output: its size, then its bytes.
#[derive(Clone, Copy)]
pub struct Getter {
    pub size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
    pub bytes: unsafe extern "C" fn(Handle, *mut u8) -> Status,
}

impl Getter {
    /// The functions `name` and `nameSize`.
    ///
    /// # Safety
    /// They are such a pair.
    pub(crate) unsafe fn find(library: &impl Symbols, name: &str) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Self { size: library.find(&format!("{name}Size"))?, bytes: library.find(name)? })
        }
    }

    /// # Safety
    /// `handle` is a live object of this getter's library.
    pub unsafe fn read(self, handle: Handle) -> Option<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller's promise. Some logs end in a NUL that their size leaves out.
        unsafe {
            check((self.size)(handle, &mut size)).ok()?;
            let mut bytes = vec![0; size + 1];
            if size > 0 {
                check((self.bytes)(handle, bytes.as_mut_ptr())).ok()?;
            }
            bytes.truncate(size);
            Some(bytes)
        }
    }
}

/// What a function lists that takes an array and its length, and gives only the length for a null
/// array. A failure lists nothing: to OpenCL, having none is one.
pub(crate) fn listed<T: Clone>(blank: T, fill: impl Fn(*mut T, &mut u32) -> Status) -> Vec<T> {
    let mut count = 0;
    fill(ptr::null_mut(), &mut count);
    let mut all = vec![blank; count as usize];
    let is_filled = count > 0 && fill(all.as_mut_ptr(), &mut count) == SUCCESS;
    all.truncate(if is_filled { count as usize } else { 0 });
    all
}

/// The text before the first NUL.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// # Safety
/// `start` is null or a C string that outlives `'a`.
pub unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// # Safety
/// `start` is null or has `count` elements that outlive `'a`.
pub unsafe fn list<'a, T>(start: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match count.try_into().ok()? {
        0 => Some(&[]),
        // SAFETY: the caller's promise.
        count => (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, count) }),
    }
}

/// Copies of `count` strings, unless a pointer is null.
///
/// # Safety
/// As for [`list`] and [`string`].
pub unsafe fn strings(start: Strings, count: impl TryInto<usize>) -> Option<Vec<CString>> {
    // SAFETY: the caller's promise.
    unsafe { list(start, count)?.iter().map(|&each| Some(string(each)?.into())).collect() }
}

pub fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_status_is_spelled_as_in_its_header() {
        let message = |function, status| super::checked(function, status).unwrap_err().to_string();
        assert_eq!(message("zeInit", 0x7800_0001), "zeInit returned 0x78000001");
        assert_eq!(message("clBuildProgram", -11), "clBuildProgram returned -11");
        assert_eq!(message("cuInit", 100), "cuInit returned 100");
    }
}
