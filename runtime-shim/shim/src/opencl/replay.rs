//! Makes a recipe's calls through our own handlers, as an application's would arrive.

use std::{ffi::CString, ptr};

use jitcache_drivers::{
    ffi::{check, text},
    opencl::{Api, LOADER, raw_list, raw_strings},
};
use jitcache_flow::recipe::{Input, Recipe, Step};
use opencl_sys::*;

use super::{
    devices::classes,
    driver::{BELOW, Device, Handle, Owned, cl},
    entry::{API, ours},
    job::{BINARY, IL, SOURCE},
};
use crate::kit::{DeviceFilter, library_of};

pub fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let loader = library_of(recipe, &[LOADER])?;
    let (api, _) = Api::of(&loader);
    let (Some(_), Some(build)) = (api.0.clGetPlatformIDs, api.0.clBuildProgram) else {
        return Err(format!("{} is no OpenCL loader", loader.path().display()));
    };
    // This has the loader set up its layers.
    let devices = Device::all(&api);
    (API.admits)(build as _);
    BELOW.get().ok_or("the OpenCL loader cannot be used")?;

    let is_wanted = |device: &Device| {
        let name = device.info(cl(), CL_DEVICE_NAME).unwrap_or_default();
        let takes_il =
            device.info(cl(), CL_DEVICE_IL_VERSION).is_ok_and(|versions| versions.len() > 1);
        filter.takes(&String::from_utf8_lossy(&name)) && (takes_il || !needs_il(&recipe.step))
    };
    let devices: Vec<_> = devices.into_iter().filter(is_wanted).collect();
    let classes = classes(&devices).map_err(|bypass| bypass.to_string())?;
    let failures: Vec<_> =
        classes.iter().filter_map(|it| on_device(it.devices[0], &recipe.step).err()).collect();
    if failures.is_empty() { Ok(classes.len()) } else { Err(failures.join("\n")) }
}

fn needs_il(step: &Step) -> bool {
    step.inputs.iter().any(|input| input.kind == IL) || step.steps.iter().any(needs_il)
}

fn on_device(device: Device, step: &Step) -> Result<(), String> {
    let context = Owned::context(cl(), device)
        .map_err(|status| format!("clCreateContext failed with {status}"))?;
    let mut session = Session { context, device, programs: Vec::new() };
    session.run(step).map(drop).map_err(|status| {
        let log = session
            .programs
            .last()
            .map(|&it| Handle(it).build_info(cl(), device, CL_PROGRAM_BUILD_LOG));
        format!(
            "OpenCL error {status}. {}",
            text(&log.and_then(Result::ok).unwrap_or_default()).trim()
        )
    })
}

/// A context, and the programs to release with it.
struct Session {
    context: Owned,
    device: Device,
    programs: Vec<cl_program>,
}

impl Session {
    fn keep(&mut self, make: impl FnOnce(&mut cl_int) -> cl_program) -> Result<cl_program, cl_int> {
        let mut status = CL_SUCCESS;
        let program = make(&mut status);
        self.programs.extend((!program.is_null()).then_some(program));
        check(status).map(|()| program)
    }

    fn create(&mut self, input: &Input) -> Result<cl_program, cl_int> {
        let (context, device, size) = (self.context.as_raw(), self.device.0, input.content.len());
        // An empty source has no length, and is read up to its NUL.
        let mut start = if size == 0 { c"".as_ptr().cast() } else { input.content.as_ptr() };
        // SAFETY: `start` has `size` bytes.
        self.keep(|status| unsafe {
            match input.kind.as_str() {
                IL => ours::clCreateProgramWithIL(context, start.cast(), size, status),
                BINARY => {
                    let each = ptr::null_mut();
                    ours::clCreateProgramWithBinary(
                        context, 1, &device, &size, &mut start, each, status,
                    )
                }
                SOURCE | "header" => {
                    ours::clCreateProgramWithSource(context, 1, &mut start.cast(), &size, status)
                }
                _ => {
                    *status = CL_INVALID_VALUE;
                    ptr::null_mut()
                }
            }
        })
    }

    fn run(&mut self, step: &Step) -> Result<cl_program, cl_int> {
        let text = |bytes: &Vec<u8>| CString::new(bytes.clone()).map_err(|_| CL_INVALID_VALUE);
        let options = step.options.first().map(text).transpose()?;
        let options = options.as_ref().map_or(ptr::null(), |options| options.as_ptr());
        let (context, (count, devices), none) =
            (self.context.as_raw(), raw_list::<Device, _>(&[]), ptr::null_mut());
        if step.action == "link" {
            let inputs = step.steps.iter().map(|it| self.run(it)).collect::<Result<Vec<_>, _>>()?;
            let (many, inputs) = raw_list(&inputs);
            // SAFETY: the lists and the string outlive the call.
            return self.keep(|status| unsafe {
                ours::clLinkProgram(
                    context, count, devices, options, many, inputs, None, none, status,
                )
            });
        }
        let (code, headers) = step.inputs.split_first().ok_or(CL_INVALID_VALUE)?;
        let names = headers.iter().map(|it| text(&it.name)).collect::<Result<Vec<_>, _>>()?;
        let names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let headers = headers.iter().map(|it| self.create(it)).collect::<Result<Vec<_>, _>>()?;
        let (program, (many, headers), names) =
            (self.create(code)?, raw_list(&headers), raw_strings(&names));
        // SAFETY: the lists, the values and the strings outlive the calls.
        unsafe {
            for constant in &step.constants {
                let (size, value) = (constant.value.len(), constant.value.as_ptr().cast());
                check(ours::clSetProgramSpecializationConstant(program, constant.id, size, value))?;
            }
            check(match step.action.as_str() {
                "build" => ours::clBuildProgram(program, count, devices, options, None, none),
                "compile" => ours::clCompileProgram(
                    program, count, devices, options, many, headers, names, None, none,
                ),
                _ => CL_INVALID_VALUE,
            })?;
        }
        Ok(program)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: these references are ours.
        self.programs.iter().for_each(|&program| _ = unsafe { ours::clReleaseProgram(program) });
    }
}
