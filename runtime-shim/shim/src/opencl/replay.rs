//! Makes a recipe's calls through our own handlers, as an application's would arrive.

use std::ffi::{CStr, CString};

use jitcache_drivers::{
    ffi::{Address, Symbols, check, text},
    opencl::{Api, LOADER},
};
use jitcache_flow::recipe::{Input, Recipe, Step};
use opencl_sys::*;

use super::{
    devices::classes,
    driver::{BELOW, Context, Device, Handle, Owned, cl},
    entry::{self, API},
    job::{BINARY, IL, SOURCE},
};
use crate::kit::{DeviceFilter, library_of};

struct Handlers;

impl Symbols for Handlers {
    fn address(&self, name: &CStr) -> Option<Address> {
        Some(entry::all().find(|it| it.0.as_bytes() == name.to_bytes())?.2)
    }
}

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
    let (api, context) = (Api::of(&Handlers).0, Context(context.as_raw()));
    let mut session = Session { api, context, device, programs: Vec::new() };
    session.run(step).map(drop).map_err(|status| {
        let last = session.programs.last().map(Owned::program);
        let log = last.and_then(|it| it.build_info(cl(), device, CL_PROGRAM_BUILD_LOG).ok());
        format!("OpenCL error {status}. {}", text(&log.unwrap_or_default()).trim())
    })
}

/// The programs of one replay.
struct Session {
    api: Api,
    context: Context,
    device: Device,
    programs: Vec<Owned>,
}

impl Session {
    fn create(&mut self, Input { kind, content, .. }: &Input) -> Result<Handle, cl_int> {
        let owned = match kind.as_str() {
            IL => Owned::from_il(&self.api, self.context, content),
            BINARY => Owned::from_binaries(&self.api, self.context, &[(self.device, content)]),
            SOURCE | "header" => Owned::from_source(&self.api, self.context, content),
            _ => Err(CL_INVALID_VALUE),
        }?;
        let program = owned.program();
        self.programs.push(owned);
        Ok(program)
    }

    fn run(&mut self, step: &Step) -> Result<Handle, cl_int> {
        let text = |bytes: &Vec<u8>| CString::new(bytes.clone()).map_err(|_| CL_INVALID_VALUE);
        let options = step.options.first().map(text).transpose()?;
        if step.action == "link" {
            let inputs = step.steps.iter().map(|it| self.run(it)).collect::<Result<Vec<_>, _>>()?;
            let (program, status) = self.context.link(&self.api, &[], options.as_deref(), &inputs);
            self.programs.extend(program.map(|it| Owned::adopt(&self.api, it)));
            return check(status).and(program.ok_or(CL_INVALID_VALUE));
        }
        let (code, headers) = step.inputs.split_first().ok_or(CL_INVALID_VALUE)?;
        let names = headers.iter().map(|it| text(&it.name)).collect::<Result<Vec<_>, _>>()?;
        let headers = headers.iter().map(|it| self.create(it)).collect::<Result<Vec<_>, _>>()?;
        let headers = Vec::from_iter(headers.into_iter().zip(names.iter().map(CString::as_c_str)));
        let program = self.create(code)?;
        for constant in &step.constants {
            program.set_constant(&self.api, constant.id, &constant.value)?;
        }
        match step.action.as_str() {
            "build" => program.build(&self.api, &[], options.as_deref()),
            "compile" => program.compile(&self.api, &[], options.as_deref(), &headers),
            _ => Err(CL_INVALID_VALUE),
        }?;
        Ok(program)
    }
}
