use super::{BASE, Parts, Table, starts};

pub static AMD_OPENCL: Table = Table {
    name: "AMD's OpenCL",
    libraries: &["libamdocl"],
    parts: &[Parts::Near(&["libamd_comgr"])],
    variables: Some(|name| starts(name, &["AMD_OCL_", "AMD_COMGR_", "GPU_DUMP_"])),
    ..BASE
};
