//! Tiny programs that build through each vendor's API as an application does. `doctor` runs them
//! under the shim, each in a process of its own, since a driver can crash or hang.

mod cuda;
mod level_zero;
mod opencl;

use std::{ffi::CStr, process::ExitCode};

use anyhow::{Context, ensure};
use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::output;

pub const NAME: &str = "probe-backend";
/// Starts the answer's line. Drivers print too.
pub const MARK: &str = "jitcache-probe ";
/// After this, SIGALRM ends the probe.
pub const LIMIT_SECONDS: u32 = 120;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    Opencl,
    LevelZero,
    Cuda,
    Nvrtc,
}

#[derive(clap::Args)]
pub struct Args {
    backend: Backend,
    /// Build for the device with this index, instead of listing the devices
    #[arg(requires = "number")]
    device: Option<usize>,
    /// Goes into the code, to make it new
    number: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Devices(Vec<String>),
    Built,
    Failed(String),
}

trait Api {
    fn devices(&self) -> anyhow::Result<Vec<String>>;
    /// `device` is an index into [`Api::devices`].
    fn build(&self, device: usize, number: u32) -> anyhow::Result<()>;
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // SAFETY: it only sets a timer.
    unsafe { libc::alarm(LIMIT_SECONDS) };
    let answer = answer(&args).unwrap_or_else(|error| Answer::Failed(format!("{error:#}")));
    output::raw(format!("\n{MARK}{}\n", serde_json::to_string(&answer)?).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn answer(args: &Args) -> anyhow::Result<Answer> {
    let api: &dyn Api = match args.backend {
        Backend::Opencl => &opencl::OpenCl::open()?,
        Backend::LevelZero => &level_zero::LevelZero::open()?,
        Backend::Cuda => &cuda::Driver::open()?,
        Backend::Nvrtc => &cuda::Nvrtc::open()?,
    };
    let devices = api.devices()?;
    let Some((device, number)) = args.device.zip(args.number) else {
        return Ok(Answer::Devices(devices));
    };
    ensure!(device < devices.len(), "the device has gone");
    api.build(device, number).map(|()| Answer::Built)
}

/// The first of `names` that loads. It is never unloaded, which few drivers survive.
fn load(names: &[&str]) -> anyhow::Result<&'static Library> {
    // SAFETY: a vendor's library runs its initializers, as it does in any program that uses it.
    let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
    let library = library.with_context(|| format!("{} is not on the library path", names[0]))?;
    Ok(Box::leak(Box::new(library)))
}

/// Calls a library's function, whose signature is spelled by the arguments' types.
macro_rules! call {
    ($library:expr, $name:ident($($value:expr => $type:ty),* $(,)?) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name).as_bytes())?($($value),*)
    };
    ($library:expr, $name:ident $arguments:tt) => {
        $crate::probe::check(stringify!($name), call!($library, $name $arguments -> i32))?
    };
}
use call;

/// All of these APIs return 0 for success. A failure is spelled as in the API's header, where a
/// user looks it up.
fn check(function: &str, status: i32) -> anyhow::Result<()> {
    let spelled =
        if function.starts_with("ze") { format!("{status:#x}") } else { status.to_string() };
    ensure!(status == 0, "{function} returned {spelled}");
    Ok(())
}

fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim().to_owned()
}

type Handle = *mut std::ffi::c_void;

/// Room for the platforms, drivers or devices of any machine.
const MAX_HANDLES: usize = 64;

/// What a function returns that fills in an array and a count.
fn handles(
    fill: impl FnOnce(*mut Handle, &mut u32) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<Handle>> {
    let (mut handles, mut count) = (vec![std::ptr::null_mut(); MAX_HANDLES], MAX_HANDLES as u32);
    fill(handles.as_mut_ptr(), &mut count)?;
    handles.truncate(count as usize);
    // Intel's Level Zero driver 22.43 leaves a count that is too large as it is.
    handles.retain(|handle| !handle.is_null());
    Ok(handles)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_status_is_spelled_as_in_its_header() {
        let message = |function, status| super::check(function, status).unwrap_err().to_string();
        assert_eq!(message("zeInit", 0x7800_0001), "zeInit returned 0x78000001");
        assert_eq!(message("clBuildProgram", -11), "clBuildProgram returned -11");
        assert_eq!(message("cuInit", 100), "cuInit returned 100");
    }
}
